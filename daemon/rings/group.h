// The events of one CPU that are opened, kept and replaced together.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "daemon/rings/group_kind.h"
#include "lib/perf/event.h"

namespace itrace {

namespace state {
class Group;
}

class Gate;

using GroupSpec = std::vector<EventSpec>;  // A leader, if there is one, comes first.

// Where the leader is the crash tracepoint, a fatal signal makes the kernel stop the whole group,
// and so freeze its history. The leader is never disabled from here, so unless it is `unarmed` it
// is running exactly while it is armed. Stopping and starting go through the main event.
class Group {
 public:
  // The main event is left stopped.
  static Result<std::unique_ptr<Group>> open(GroupKind kind, int cpu, const GroupSpec& spec,
                                             std::uint64_t now, const EventKernel& kernel);
  // Takes the group's descriptors out of `held`, which is keyed by event id.
  static Result<std::unique_ptr<Group>> adopt(const state::Group& saved,
                                              std::map<std::uint64_t, UniqueFd>& held, bool paused);
  Group(GroupKind kind, int cpu, std::uint64_t opened_ns)
      : kind_(kind), cpu_(cpu), opened_ns_(opened_ns) {}
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;
  ~Group();
  void save(state::Group& saved) const;

  GroupKind kind() const { return kind_; }
  int cpu() const { return cpu_; }
  std::uint64_t opened_ns() const { return opened_ns_; }
  const std::vector<PerfEvent>& events() const { return events_; }
  const PerfEvent& main() const { return *find(EventRole::kMain); }
  const PerfEvent* find(EventRole role) const;
  // The ring of records, which is the leader's if that has one.
  const PerfEvent& records() const {
    return events_.front().spec().data_bytes != 0 ? events_.front() : main();
  }
  bool is_overwritten() const { return records().spec().attr.write_backward != 0; }
  // Whether its rings are history that a snapshot copies.
  bool is_source() const { return is_overwritten() && kind_ != GroupKind::kThreads; }
  // Whether it has a hardware trace, which cannot be copied while it runs.
  bool has_trace() const { return !main().aux().empty(); }
  // Null without a trace.
  const std::shared_ptr<Gate>& gate() const { return gate_; }
  // Whether a ring that is drained has records.
  bool has_unread() const { return main().head() != main().tail(); }
  bool has_spec(const GroupSpec& spec) const;
  std::uint64_t mapped_bytes() const;
  std::uint64_t copy_bytes() const;

  // A trace that is held starts when it is released.
  void set_running(bool running);
  // False if the main event's clock stands still: it is stopped, frozen, or cut off by hotplug.
  bool advancing() const;

  // Asks the kernel whether a signal has frozen the group.
  bool check_fired();
  bool fired() const { return fired_; }
  // Ends a freeze. Unless the group is `unarmed`, the next signal freezes it again.
  void rearm();

  // Set by the watchdog. A dead group keeps its history until it is replaced.
  bool dead = false;
  // For rings of notices: how far they have been handled. It is saved before the tail advances.
  std::uint64_t handled_to = 0;
  // While fired: the time of the signal, once its notice has been read.
  std::uint64_t frozen_at_ns = 0;
  // Signals do not freeze it for now. This is saved before the leader is set running so.
  bool unarmed = false;
  // For rings of notices: how many of those that were lost have been reported.
  std::uint64_t lost_seen = 0;

 private:
  friend Gate;

  const PerfEvent* crash_leader() const;
  void switch_events(bool running) const;

  GroupKind kind_;
  int cpu_;
  std::vector<PerfEvent> events_;
  std::uint64_t opened_ns_;
  std::uint64_t armed_count_ = 0;
  bool fired_ = false;
  std::shared_ptr<Gate> gate_;
  // A trace that was found stopped may have yet to be copied. It is held until set_running().
  std::shared_ptr<Gate> inherited_hold_;
};

}  // namespace itrace
