#include "daemon/rings/clock.h"

#include <google/protobuf/util/time_util.h>
#include <sys/mman.h>

#include <algorithm>

#include "itrace/v1/snapshot.pb.h"
#include "lib/base/units.h"

namespace itrace {

std::int64_t wall_clock_ns() {
  return Duration{std::chrono::system_clock::now().time_since_epoch()}.count();
}

// An event on this thread that hears of mappings without execute permission, as no other event of
// the daemon does.
Result<PerfClock> PerfClock::open() {
  EventSpec spec;
  spec.attr = base_attr(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY);
  spec.attr.mmap_data = 1;
  spec.attr.write_backward = 1;
  spec.data_bytes = 2 * kPageSize;
  ITRACE_TRY(event, PerfEvent::open(spec, -1));
  event.enable();
  PerfClock clock{std::move(event)};
  if (clock.now() == 0) return fail(EIO, "the kernel writes no perf records");
  return clock;
}

std::uint64_t PerfClock::now() {
  const auto page = Mapping::create(-1, kPageSize, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS);
  wall_ns_ = wall_clock_ns();
  const Bytes ring = event_.data();
  const std::uint64_t newest = event_.head();
  const std::uint64_t origin =
      newest + header_of(ring.subspan(newest % ring.size())).size - sizeof(Origin);
  const auto time = load<std::uint64_t>(ring, (origin + offsetof(Origin, time)) % ring.size());
  return perf_ns_ = std::max(perf_ns_, time);
}

std::uint64_t RingClock::at(std::chrono::steady_clock::time_point moment) {
  const std::uint64_t reading = now();
  const Duration ago = std::max<Duration>(std::chrono::steady_clock::now() - moment, {});
  return reading - std::min(reading, static_cast<std::uint64_t>(ago.count()));
}

void RingClock::anchor(v1::ClockAnchor& anchor) {
  anchor.set_perf_ns(now());
  anchor.set_monotonic_ns(static_cast<std::uint64_t>(
      Duration{std::chrono::steady_clock::now().time_since_epoch()}.count()));
  *anchor.mutable_wall() =
      google::protobuf::util::TimeUtil::NanosecondsToTimestamp(to_wall(anchor.perf_ns()));
}

std::int64_t PerfClock::to_wall(std::uint64_t perf_ns) {
  constexpr std::int64_t kFreshFor = 1'000'000'000;  // NTP moves the clocks apart by 0.05% at most.
  if (std::abs(wall_clock_ns() - wall_ns_) > kFreshFor) now();
  return wall_ns_ + static_cast<std::int64_t>(perf_ns - perf_ns_);
}

}  // namespace itrace
