#include "daemon/recorder/upkeep.h"

#include <algorithm>
#include "daemon/tables/tables.h"
#include "lib/base/log.h"
#include "lib/probe/events.h"

namespace itrace {
namespace {

Failure cannot_record(GroupKind kind, const Error& why) {
  return fail_in(fmt::format("[{}] enabled is true, but it cannot record", name_of(kind)), why);
}

}  // namespace

Result<Layout> Upkeep::layout_for(const Config& config, bool handled_signals) const {
  std::set<int> equipped;
  for (const Group* group : rings_.groups(GroupKind::kSideband)) equipped.insert(group->cpu());
  return make_layout(ring_kinds(), {config, handled_signals, abilities_, Cpus::read(), equipped},
                     physical_memory());
}

Result<Layout> Upkeep::plan(const Config& config) const {
  ITRACE_TRY(layout, layout_for(config, rules_.wants_handled_signals(config.triggers)));
  for (const auto& [kind, part] : layout.parts) {
    if (!part.required || !rings_.withheld(kind).empty()) continue;
    const auto main = std::find_if(part.spec.begin(), part.spec.end(), [](const EventSpec& spec) {
      return spec.role == EventRole::kMain;
    });
    for (const int cpu : part.cpus) {
      if (!rings_.cpus().is_online(cpu) || rings_.find(kind, cpu) != nullptr) continue;
      if (const auto opened = try_event(*main, cpu); !opened)
        return cannot_record(kind, opened.error());
    }
  }
  return layout;
}

Result<> Upkeep::check_trigger(const TriggerConfig& trigger) const {
  ITRACE_CHECK(layout_for(config_, handled_signals_ || trigger.handled));
  return {};
}

Result<> Upkeep::check_sources() const {
  if (const Error* failure = rings_.failure(GroupKind::kSideband))
    return fail_in("recording", *failure);
  for (const auto& [kind, part] : rings_.layout().parts) {
    const Error* failure = rings_.failure(kind);
    if (failure != nullptr && part.required) return cannot_record(kind, *failure);
  }
  return {};
}

void Upkeep::apply(const Config& config, Layout layout) {
  config_ = config;
  handled_signals_ = rules_.wants_handled_signals();
  rings_.apply(std::move(layout), Cpus::read());
}

// The kernel cannot change a live event's filter, so PT is opened anew when handled signals start
// or cease to matter.
void Upkeep::follow_rules() {
  if (handled_signals_ == rules_.wants_handled_signals()) return;
  auto layout = layout_for(config_, !handled_signals_);
  if (!layout) return log::warn("{}", layout.error().describe());
  handled_signals_ = !handled_signals_;
  rings_.apply(std::move(*layout), Cpus::read());
}

void Upkeep::watch_hotplug() {
  auto uevents = open_uevents();
  if (!uevents) return;
  uevents_ = std::move(*uevents);
  uevent_watch_.emplace(loop_, uevents_.get()).on_readable([this] {
    if (drain_cpu_uevents(uevents_.get())) hotplug_timer_.start({}, [this] { hotplug(); });
  });
}

bool Upkeep::inspect(bool thorough) {
  Cpus cpus = Cpus::read();
  const bool changed = cpus != rings_.cpus();
  // The PT driver may be a module that has been loaded since.
  const bool pt_appeared = !abilities_.pt && abilities_.pt.error().code == ENOENT &&
                           clock_.follows_tsc() && (abilities_.pt = PtPmu::discover());
  Result<Layout> layout =
      changed || pt_appeared ? layout_for(config_, handled_signals_) : fail(0, {});
  if (layout) {
    rings_.apply(std::move(*layout), std::move(cpus));
  } else {
    rings_.inspect(std::move(cpus), thorough);
  }
  return changed;
}

}  // namespace itrace
