#include "daemon/rings/plan.h"

#include <fmt/core.h>
#include <utility>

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
  const std::vector<RingDemand> wished = rings;
  const auto halve_largest = [&](const auto& floor_of) {
    RingDemand* largest = nullptr;
    for (RingDemand& ring : rings) {
      const bool can_shrink = ring.cpus != 0 && ring.bytes / 2 >= floor_of(ring);
      if (can_shrink && (largest == nullptr || ring.bytes > largest->bytes)) largest = &ring;
    }
    if (largest != nullptr) largest->bytes /= 2;
    return largest != nullptr;
  };
  while (memory_needed(rings) > limit) {
    if (halve_largest(
            [](const RingDemand& ring) { return ring.modest != 0 ? ring.modest : ring.bytes; }) ||
        halve_largest([](const RingDemand& ring) { return ring.smallest; }))
      continue;
    return fail(ENOMEM,
                fmt::format("memory_limit is {}, and the smallest rings need {}",
                            format_size(limit), format_size(memory_needed(rings))),
                "raise memory_limit, or record fewer CPUs or sources");
  }
  // Halving a history may have freed more than was needed.
  for (bool grown = true; std::exchange(grown, false);) {
    for (std::size_t i = 0; i < rings.size(); ++i) {
      RingDemand& ring = rings[i];
      if (ring.copied || ring.bytes == wished[i].bytes ||
          memory_needed(rings) + ring.cpus * ring.bytes > limit)
        continue;
      ring.bytes *= 2;
      grown = true;
    }
  }
  return {};
}

}  // namespace itrace
