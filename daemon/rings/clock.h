// The clock that stamps perf records. It is the scheduler's clock, which no system call reads, and
// which virtual machines cannot derive from the TSC.
#pragma once

#include <chrono>
#include "lib/perf/event.h"

namespace itrace {

namespace v1 {
class ClockAnchor;
}

std::int64_t wall_clock_ns();

// Loop thread only.
class RingClock {
 public:
  virtual ~RingClock() = default;

  virtual std::uint64_t now() = 0;
  // Nanoseconds since the epoch. Cheap.
  virtual std::int64_t to_wall(std::uint64_t perf_ns) = 0;
  void anchor(v1::ClockAnchor& anchor);
  // The reading at a moment that another thread has noted, or a little less.
  std::uint64_t at(std::chrono::steady_clock::time_point moment);
};

class PerfClock final : public RingClock {
 public:
  static Result<PerfClock> open();

  // Makes the kernel stamp a private record, which takes a few microseconds.
  std::uint64_t now() override;
  std::int64_t to_wall(std::uint64_t perf_ns) override;

  bool follows_tsc() const { return event_.time_conversion().valid; }

 private:
  explicit PerfClock(PerfEvent event) : event_(std::move(event)) {}

  PerfEvent event_;
  std::uint64_t perf_ns_ = 0;  // The latest reading,
  std::int64_t wall_ns_ = 0;   // and the wall clock then.
};

}  // namespace itrace
