// Takes a few of the latest records from a ring that BPF programs go on writing.
#pragma once

#include <functional>

#include "lib/perf/event.h"
#include "lib/perf/record.h"

namespace itrace {

struct Recent {
  std::uint64_t head = 0;
  std::uint64_t most_bytes = UINT64_MAX;  // From `head` on.
  std::uint64_t since_ns = 0;
};

// `wanted` sees the ring itself, newest first, and must expect nonsense. `take` gets whole copies
// of what that has chosen, oldest first.
void take_recent_samples(const PerfEvent& event, const Recent& recent,
                         const std::function<bool(const Origin&, Bytes raw)>& wanted,
                         const std::function<void(const Origin&, Bytes raw)>& take);

}  // namespace itrace
