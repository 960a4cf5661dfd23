// A recording's samples and scheduling, thread by thread.
#pragma once

#include <algorithm>
#include <map>
#include <span>
#include <vector>

#include "lib/decode/recording.h"

namespace itrace::ctl::show {

using decode::Run;
using decode::Sample;
using decode::Thread;
using decode::Time;

struct Span {
  Time start = 0;
  Time end = 0;

  Time length() const { return end > start ? end - start : 0; }
  Span within(Span other) const { return {std::max(start, other.start), std::min(end, other.end)}; }
};

// Time off CPU. Wakeups are not recorded, so a blocked thread's wait lasts until it runs again.
struct Wait {
  Span span;
  const Run* after = nullptr;  // The run that it follows.
  bool ongoing = false;        // It had not ended at the end of the span that was asked about.
};

class Schedule {
 public:
  // `recording` must outlive the schedule.
  explicit Schedule(const decode::Recording& recording);

  // The time in which no CPU's switches had been overwritten. Empty without switch records.
  Span complete() const { return complete_; }

  // All by time. The samples are those of profiling events, and both ends of `span` count.
  std::span<const Sample* const> samples(const Thread& thread, Span span) const;
  std::span<const Run* const> runs(const Thread& thread, Span span) const;
  std::span<const Run* const> runs_on(int cpu, Span span) const;
  // Cut to `span`. Leaves out those in which the thread may have run unrecorded.
  std::vector<Wait> waits(const Thread& thread, Span span) const;

  Time cpu_time(const Thread& thread, Span span) const;

 private:
  bool mostly_unrecorded(Span span) const;

  std::vector<std::vector<const Sample*>> samples_;  // By Thread::index.
  std::vector<std::vector<const Run*>> runs_;        // By Thread::index.
  std::map<int, std::vector<const Run*>> runs_by_cpu_;
  std::vector<Span> unrecorded_;
  Span complete_;
};

}  // namespace itrace::ctl::show
