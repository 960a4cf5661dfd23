#include <gmock/gmock.h>

#include "daemon/sources/scheduler/batches.h"

namespace itrace {
namespace {

using Offsets = std::vector<std::int64_t>;

// In microseconds, of anchors that are 20 ms apart.
Offsets kept_of(const Offsets& offsets) {
  std::vector<Anchor> anchors;
  std::uint64_t time_ns = 0;
  for (const std::int64_t offset : offsets)
    add_anchor({time_ns += 20'000'000, offset * 1000}, anchors);
  Offsets kept;
  for (const Anchor& anchor : anchors) kept.push_back(anchor.offset / 1000);
  return kept;
}

TEST(Anchors, ThoseThatWereReadLateAreDropped) {
  EXPECT_EQ(kept_of({3, 2200, 4, 1500, 2000, 2, 2000, 1500, 3}), (Offsets{3, 4, 2, 3}));
}

TEST(Anchors, ASlewIsFollowed) {
  for (const Offsets& slew : {Offsets{0, 10, 20, 10, 0}, Offsets{0, 1600, 3200, 3200, 3200}})
    EXPECT_EQ(kept_of(slew), slew);
}

}  // namespace
}  // namespace itrace
