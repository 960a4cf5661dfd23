#include "daemon/rings/layout.h"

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
    for (RingDemand& ring : wish.rings) ring.cpus = wish.cpus.size();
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
