// A recording's samples and scheduling, thread by thread.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <vector>

#include "lib/analysis/wait_log.h"

namespace itrace::analysis {

class Schedule {
 public:
  // `recording` must outlive the schedule.
  explicit Schedule(const decode::Recording& recording);

  // The time in which no CPU's switches had been overwritten. Empty without switch records, and if
  // some CPUs were left out.
  Span complete() const { return complete_; }
  // Since when every switch up to `time` is known. Null if they are not known at `time`.
  std::optional<Time> recorded_since(Time time) const;

  // All by time. The samples are those of profiling events, and both ends of `span` count.
  std::span<const Sample* const> samples(const Thread& thread, Span span) const;
  std::span<const Run* const> runs(const Thread& thread, Span span) const;
  std::span<const Run* const> runs_on(int cpu, Span span) const;
  // Cut to `span`, and to the time in which the thread cannot have run unrecorded.
  std::vector<Wait> waits(const Thread& thread, Span span) const;
  // The whole of the one that it was in, or null.
  const Wait* wait_at(const Thread& thread, Time time) const;
  const WaitLog& log() const { return log_; }
  // The parts of `span` that no run, wait or sample accounts for.
  std::vector<Span> holes(const Thread& thread, Span span) const;
  // A sample so near to `time` that the thread was running then, or null.
  const Sample* sample_at(const Thread& thread, Time time) const;

  Time cpu_time(const Thread& thread, Span span) const;

 private:
  void read_manifest(const v1::Snapshot& manifest);
  const std::vector<Wait>& all_waits(const Thread& thread) const;
  void add_recorded_parts(Wait wait, std::vector<Wait>& waits) const;

  std::vector<std::vector<const Sample*>> samples_;  // By Thread::index.
  std::vector<std::vector<const Run*>> runs_;        // By Thread::index.
  std::map<int, std::vector<const Run*>> runs_by_cpu_;
  std::vector<Span> outages_;  // By start.
  std::vector<Span> blinks_;   // The stops that a snapshot makes, which are normally very short.
  Span complete_;
  bool has_history_;
  WaitLog log_;
  mutable std::vector<std::optional<std::vector<Wait>>>
      waits_;  // By Thread::index, once asked for.
};

}  // namespace itrace::analysis
