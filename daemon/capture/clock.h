// The clock that stamps perf records. It is the scheduler's clock, which no system call reads, and
// which virtual machines cannot derive from the TSC.
#pragma once

#include "daemon/capture/event.h"

namespace itrace {

namespace v1 {
class ClockAnchor;
}

std::int64_t wall_clock_ns();

// Loop thread only.
class PerfClock {
 public:
  static Result<PerfClock> open();

  // Makes the kernel stamp a private record, which takes a few microseconds.
  std::uint64_t now();
  void anchor(v1::ClockAnchor& anchor);
  // Nanoseconds since the epoch. Cheap.
  std::int64_t to_wall(std::uint64_t perf_ns);

  bool follows_tsc() const { return event_.time_conversion().valid; }

 private:
  explicit PerfClock(PerfEvent event) : event_(std::move(event)) {}

  PerfEvent event_;
  std::uint64_t perf_ns_ = 0;  // The latest reading,
  std::int64_t wall_ns_ = 0;   // and the wall clock then.
};

}  // namespace itrace
