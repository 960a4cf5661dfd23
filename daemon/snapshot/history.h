// The part of the copied rings that goes into one snapshot. Each source selects its own.
#pragma once

#include <deque>
#include <map>
#include <set>
#include <span>
#include "daemon/snapshot/runtime_stacks.h"
#include "daemon/snapshot/selector.h"
#include "lib/perf/file_writer.h"

namespace itrace {

// What a program did in the snapshot.
struct Activity {
  std::set<std::int32_t> tids;
  bool needs_code = false;                // It has samples or trace, and not only switches.
  std::set<const Region*> waited_in;      // The code that the stacks of its waits may lead to.
  const char* memory_withheld = nullptr;  // Why, if any was.
};

// The views point into the input's copies, into the guard and into `made`.
struct History {
  PerfFileWriter file;  // With the sources' events, traces and records; those are in no order.
  std::string opening;  // Records that say how each trace begins.
  std::map<const Process*, Activity> active;
  bool has_kernel_samples = false;
  std::vector<v1::Coverage> coverage;
  std::vector<v1::Loss> losses;
  std::deque<std::string> made;
  v1::Details details;
};

using CopiedRing = state::Capture::Ring;

// A CPU's switches, as perf's records, oldest first.
struct CpuSchedule {
  Bytes records;
  std::uint64_t complete_since_ns = 0;
  std::uint64_t kept_since_ns = 0;  // From then on, those that are wanted are in the snapshot.
};

// What the sources select with.
class HistoryBuilder {
 public:
  // The store has no room for what is older than `earliest_ns`.
  HistoryBuilder(const SnapshotInput& snapshot, Selector& chooser, PrivacyGuard& privacy,
                 std::uint64_t earliest_ns);

  // Those of the chosen CPUs, in their order.
  std::vector<const CopiedRing*> rings(const Capture& capture, GroupKind kind) const;
  // Records before this are not wanted.
  std::uint64_t cutoff() const { return cutoff_; }
  // Whether the snapshot has reason to hold the switch.
  bool wants(const SwitchRecord& change);
  bool wants_cpu(std::uint32_t cpu) const;

  // `coverage` may be null.
  void keep(TimedRecord record, v1::Coverage* coverage);
  v1::Coverage& add_coverage(const CopiedRing& ring, bool wrapped);
  // The same with the time that a ring of `input.rest` covers.
  v1::Coverage& cover_records(const CopiedRing& ring);
  // Losses are listed from the earliest such time on.
  void note_start(std::uint64_t time_ns) { window_start_ = std::min(window_start_, time_ns); }
  void note_activity(ThreadBody thread, std::uint64_t start_ns, std::uint64_t end_ns,
                     bool needs_code);
  History finish();

  const SnapshotInput& input;
  Selector& selector;
  PrivacyGuard& guard;
  History history;
  RuntimeStacks runtimes;
  std::map<std::uint32_t, CpuSchedule> schedules;  // By CPU, once the scheduler has selected.

 private:
  void add_known_losses();

  std::uint64_t cutoff_ = 0;
  std::uint64_t window_start_ = UINT64_MAX;
};

class HistoryPart {
 public:
  virtual ~HistoryPart() = default;
  // Trims to --last and --cpus, narrows to the selected threads, and leaves samples only what the
  // guard clears. Runs on the writer's thread.
  virtual void select(HistoryBuilder& builder) const = 0;
};

// The time from which a ring's records are complete.
std::uint64_t complete_since(const CopiedRing& ring, Bytes records);
bool concerns(const v1::Loss& loss, std::string_view source, std::uint32_t cpu);

}  // namespace itrace
