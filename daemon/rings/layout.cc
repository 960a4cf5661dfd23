#include "daemon/rings/layout.h"

#include <algorithm>

namespace itrace {

Result<Layout> make_layout(std::span<const RingKind* const> kinds, const Circumstances& given,
                           std::uint64_t memory) {
  Layout layout;
  layout.memory_limit = given.config.memory_limit.of(memory);
  std::vector<RingDemand> rings;
  std::vector<std::pair<const RingKind*, std::size_t>> ring_counts;
  for (const RingKind* kind : kinds) {
    ITRACE_TRY(wish, kind->wish(given));
    if (wish.rings.empty()) {
      layout.absent[kind->kind()] = wish.absence;
      continue;
    }
    const auto count = std::count_if(wish.cpus.begin(), wish.cpus.end(), [&](int cpu) {
      return given.cpus.is_online(cpu) || given.equipped.contains(cpu);
    });
    for (RingDemand& ring : wish.rings) ring.cpus = static_cast<std::size_t>(count);
    rings.insert(rings.end(), wish.rings.begin(), wish.rings.end());
    ring_counts.emplace_back(kind, wish.rings.size());
    layout.parts[kind->kind()].cpus = std::move(wish.cpus);
  }
  ITRACE_CHECK(shrink_to_fit(rings, layout.memory_limit));
  std::span<const RingDemand> granted = rings;
  for (const auto& [kind, count] : ring_counts) {
    kind->specify(given, granted.first(count), layout.parts[kind->kind()]);
    granted = granted.subspan(count);
  }
  return layout;
}

}  // namespace itrace
