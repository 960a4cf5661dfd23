#include "daemon/store/disk_limit.h"

#include <gtest/gtest.h>

namespace itrace {
namespace {

constexpr std::uint64_t kDisk = 100 * kGiB;

// In MiB.
std::int64_t for_snapshots(DiskLimit& limit, std::uint64_t free, std::uint64_t store) {
  return limit.look(std::nullopt, {kDisk, free, store}).for_snapshots / signed_size(kMiB);
}

TEST(DiskLimit, ByDefaultTheStoreStopsGrowingAtAFifthFreeButForItsAllowance) {
  DiskLimit limit;
  EXPECT_EQ(limit.look(std::nullopt, {kDisk, 23 * kGiB, kGiB}).for_cache, 4 * kGiB);
  EXPECT_EQ(for_snapshots(limit, 23 * kGiB, kGiB), 4096 + 256);
  EXPECT_EQ(for_snapshots(limit, 20 * kGiB - 200 * kMiB, 4 * kGiB + 200 * kMiB), 4096 + 256);
  DiskLimit restarted;
  EXPECT_EQ(for_snapshots(restarted, 20 * kGiB - 200 * kMiB, 4 * kGiB + 200 * kMiB), 4096 + 256);
}

TEST(DiskLimit, WhenOthersFillTheDiskALargeStoreGetsTheAllowanceOnce) {
  DiskLimit limit;
  for_snapshots(limit, 50 * kGiB, kGiB);
  EXPECT_EQ(for_snapshots(limit, 10 * kGiB, kGiB), 1024 + 256);
  EXPECT_EQ(for_snapshots(limit, 9 * kGiB, kGiB + 200 * kMiB), 1024 + 256);
}

TEST(DiskLimit, TheLastBytesOfADiskAreKept) {
  DiskLimit limit;
  EXPECT_EQ(for_snapshots(limit, 5 * kGiB, 0), 256);
  EXPECT_EQ(for_snapshots(limit, 200 * kMiB, 0), 72);
  EXPECT_LT(for_snapshots(limit, 100 * kMiB, 0), 0);
}

TEST(DiskLimit, AGivenLimitIsExact) {
  EXPECT_LT(DiskLimit{}.look(Limit{.percent = 10}, {kDisk, 5 * kGiB, 0}).for_snapshots, 0);
}

}  // namespace
}  // namespace itrace
