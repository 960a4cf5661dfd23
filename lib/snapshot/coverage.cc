#include "lib/snapshot/coverage.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <vector>

#include "lib/base/text.h"
#include "lib/base/units.h"
#include "lib/snapshot/manifest.h"

namespace itrace {

std::string describe_shortfall(const v1::Snapshot& snapshot) {
  const std::uint64_t asked = snapshot.selection().last_ns();
  const std::uint64_t moment = snapshot.trigger().time_ns();
  for (const v1::Coverage& span : snapshot.coverage()) {
    if (span.source() != kHistorySource) continue;
    const std::uint64_t held = moment - std::min(moment, span.start_ns());
    if (held >= asked - asked / 100) return {};
    return fmt::format("Of the {} that were asked for, the long history holds only the last {}.",
                       format_duration(Duration{asked}), format_duration(Duration{held}));
  }
  std::map<std::string, const v1::Coverage*> shortest;
  for (const v1::Coverage& ring : snapshot.coverage()) {
    // A trace that never wrapped starts with the first code that was wanted, and lacks nothing.
    if (ring.start_ns() == 0 || (ring.source() == "pt" && !ring.wrapped())) continue;
    const v1::Coverage*& worst = shortest[ring.source()];
    if (worst == nullptr || ring.start_ns() > worst->start_ns()) worst = &ring;
  }
  std::vector<std::string> parts;
  bool wrapped = false;
  for (const auto& [source, ring] : shortest) {
    const std::uint64_t held = moment - std::min(moment, ring->start_ns());
    if (held >= asked - asked / 100) continue;
    parts.push_back(fmt::format("{} of {}", format_duration(Duration{held}), printable(source)));
    wrapped |= ring->wrapped();
  }
  if (parts.empty()) return {};
  return fmt::format("Of the last {}, only this much was held on every CPU: {}. {}",
                     format_duration(Duration{asked}), join(parts, ", "),
                     wrapped ? "Raise buffer_per_cpu to hold more." : "Recording began then.");
}

}  // namespace itrace
