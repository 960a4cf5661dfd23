#include "daemon/store/disk_limit.h"

#include <gtest/gtest.h>

namespace itrace {
namespace {

constexpr std::uint64_t kDisk = 100 * kGiB;

std::uint64_t by_default(std::uint64_t free, std::uint64_t store, std::uint64_t stay_at = 0) {
  return static_cast<std::uint64_t>(
      std::max<std::int64_t>(0, disk_ceiling(std::nullopt, {kDisk, free, store}, stay_at)));
}

TEST(DiskLimit, ByDefaultTheStoreStopsGrowingAtAFifthFree) {
  EXPECT_EQ(by_default(23 * kGiB, kGiB), 4 * kGiB);
  EXPECT_EQ(by_default(18 * kGiB, kGiB, kGiB), kGiB);
}

TEST(DiskLimit, AFullishDiskHasAnAllowanceButKeepsItsLastBytes) {
  EXPECT_EQ(by_default(5 * kGiB, 0), 256 * kMiB);
  EXPECT_EQ(by_default(200 * kMiB, 0), 72 * kMiB);
  EXPECT_EQ(by_default(100 * kMiB, 0), 0U);
}

TEST(DiskLimit, AGivenLimitIsExact) {
  EXPECT_LT(disk_ceiling(Limit{.percent = 10}, {kDisk, 5 * kGiB, 0}, 0), 0);
}

}  // namespace
}  // namespace itrace
