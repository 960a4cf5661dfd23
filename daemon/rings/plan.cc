#include "daemon/rings/plan.h"

#include <fmt/core.h>

#include "lib/base/mapping.h"
#include "lib/base/units.h"

namespace itrace {

std::uint64_t memory_needed(const std::vector<RingDemand>& rings) {
  std::uint64_t total = 0;
  for (const RingDemand& ring : rings) {
    total += ring.cpus * (kPageSize + ring.bytes * (ring.copied ? 2 : 1));
  }
  return total;
}

Result<> shrink_to_fit(std::vector<RingDemand>& rings, std::uint64_t limit) {
  while (memory_needed(rings) > limit) {
    RingDemand* largest = nullptr;
    for (RingDemand& ring : rings) {
      const bool can_shrink = ring.cpus != 0 && ring.bytes / 2 >= ring.smallest;
      if (can_shrink && (largest == nullptr || ring.bytes > largest->bytes)) largest = &ring;
    }
    if (largest == nullptr) {
      return fail(ENOMEM,
                  fmt::format("memory_limit is {}, and the smallest rings need {}",
                              format_size(limit), format_size(memory_needed(rings))),
                  "raise memory_limit, or record fewer CPUs or sources");
    }
    largest->bytes /= 2;
  }
  return {};
}

}  // namespace itrace
