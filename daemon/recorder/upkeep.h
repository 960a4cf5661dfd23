// Keeps the rings as the configuration and the machine want them: across reloads, new triggers and
// hotplug. Loop thread only.
#pragma once

#include "daemon/rings/ring_set.h"
#include "daemon/triggers/rules.h"

namespace itrace {

class Upkeep {
 public:
  // `abilities` are updated when a PMU appears.
  Upkeep(Loop& loop, const PerfClock& clock, Abilities& abilities, RingSet& rings,
         const Rules& rules)
      : loop_(loop),
        clock_(clock),
        abilities_(abilities),
        rings_(rings),
        rules_(rules),
        hotplug_timer_(loop) {}

  // The rings that `config` would have, or why it cannot work. Changes nothing.
  Result<Layout> plan(const Config& config) const;
  // Whether the rings would fit if a trigger were added.
  Result<> check_trigger(const TriggerConfig& trigger) const;
  // Whether what must record does.
  Result<> check_sources() const;

  // Once the rules have `config` too.
  void apply(const Config& config, Layout layout);
  // After a rule has been added or removed.
  void follow_rules();
  void watch_hotplug();
  // Revives events that have stopped. Tells whether the set of CPUs has changed.
  bool inspect(bool thorough);

  // A CPU has come or gone.
  Signal<> hotplug;

 private:
  Result<Layout> layout_for(const Config& config, bool handled_signals) const;

  Loop& loop_;
  const PerfClock& clock_;
  Abilities& abilities_;
  RingSet& rings_;
  const Rules& rules_;
  Config config_;
  bool handled_signals_ = false;
  UniqueFd uevents_;
  std::optional<FdWatch> uevent_watch_;
  Timer hotplug_timer_;
};

}  // namespace itrace
