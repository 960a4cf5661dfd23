// The events of one CPU that are opened, kept and replaced together.
#pragma once

#include <array>
#include <map>
#include <vector>

#include "daemon/rings/group_kind.h"
#include "lib/perf/event.h"

namespace itrace {

namespace state {
class Group;
}

using GroupSpec = std::vector<EventSpec>;  // A leader, if there is one, comes first.

// Where the leader is the crash tracepoint, a fatal signal makes the kernel stop the whole group,
// and so freeze its history. The leader is never disabled from here, and enabled only by arming:
// it is running exactly while it is armed. Stopping and starting go through the main event.
class Group {
 public:
  // What the kernel said when the trace last stopped.
  struct TraceStop {
    Origin origin{.pid = -1, .tid = -1};
    bool partial = false;
  };

  // The main event is left stopped.
  static Result<Group> open(GroupKind kind, int cpu, const GroupSpec& spec, std::uint64_t now,
                            const EventKernel& kernel);
  // Takes the group's descriptors out of `held`, which is keyed by event id.
  static Result<Group> adopt(const state::Group& saved, std::map<std::uint64_t, UniqueFd>& held);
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
  // Whether its rings are overwritten, and so are history that a snapshot copies.
  bool is_source() const { return records().spec().attr.write_backward != 0; }
  // Whether it has a hardware trace, which cannot be copied while it runs.
  bool has_trace() const { return !main().aux().empty(); }
  // Whether a ring that is drained has records.
  bool has_unread() const { return main().head() != main().tail(); }
  bool has_spec(const GroupSpec& spec) const;
  std::uint64_t mapped_bytes() const;
  std::uint64_t copy_bytes() const;

  // Starts the main event.
  void start() const;
  void set_running(bool running) const;
  // False if the main event's clock stands still: it is stopped, frozen, or cut off by hotplug.
  bool advancing() const;

  // Asks the kernel whether a signal has frozen the group.
  bool check_fired();
  bool fired() const { return fired_; }
  // Does nothing unless check_fired() has said yes.
  void rearm();

  // Empties a trace's own small ring, which gets a record each time that the trace stops.
  const TraceStop& drain_trace_stops();

  // Set by the watchdog. A dead group keeps its history until it is replaced.
  bool dead = false;
  // For rings of notices: how far they have been handled. It is saved before the tail advances.
  std::uint64_t handled_to = 0;
  // While fired: the time of the signal, once its notice has been read.
  std::uint64_t frozen_at_ns = 0;

 private:
  const PerfEvent* crash_leader() const;

  GroupKind kind_ = GroupKind::kSideband;
  int cpu_ = 0;
  std::vector<PerfEvent> events_;
  std::uint64_t opened_ns_ = 0;
  std::uint64_t armed_count_ = 0;
  bool fired_ = false;
  TraceStop last_stop_;
};

}  // namespace itrace
