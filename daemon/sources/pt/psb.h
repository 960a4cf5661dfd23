// The synchronisation points of a PT trace and their times: all that the daemon reads of it.
#pragma once

#include <vector>

#include "lib/perf/event.h"

namespace itrace {

struct SyncPoint {
  std::size_t offset = 0;
  std::uint64_t time_ns = 0;
  // No traced code ran from the PSB until at least this time.
  std::uint64_t quiet_until_ns = 0;
};

// The first `most` PSBs that carry a time. A TSC packet has 56 bits; `later_tsc` supplies the rest.
std::vector<SyncPoint> find_sync_points(Bytes trace, const TimeConversion& time,
                                        std::uint64_t later_tsc, std::size_t most = SIZE_MAX);

}  // namespace itrace
