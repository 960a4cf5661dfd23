#include <gtest/gtest.h>

#include "daemon/sources/logs/oom_report.h"

namespace itrace {
namespace {

constexpr const char* kLog = R"(
<4>[   10.000001] web invoked oom-killer: gfp_mask=0x140cca(GFP_HIGHUSER_MOVABLE), order=0
<6>[   10.000002] [  pid  ]   uid  tgid total_vm      rss pgtables_bytes swapents oom_score_adj name
<6>[   10.000003] [      1]     0     1    42000      100    86016        0             0 systemd
<6>[   10.000004] [    300]    33   300   900000    50000   900000        0             0 Web Content
<6>[   10.000005] [    400]   999   400   900000    90000   900000        0             0 db
<6>[   10.000006] oom-kill:constraint=CONSTRAINT_NONE,nodemask=(null),global_oom,task_memcg=/,task=db
<3>[   10.000007] Out of memory: Killed process 400 (db) total-vm:9kB, anon-rss:300kB, file-rss:20kB, shmem-rss:1kB, UID:999
<3>[   11.000000][    T9] Memory cgroup out of memory: Killed process 500 (job) total-vm:9kB, anon-rss:7kB, file-rss:0kB, shmem-rss:0kB, UID:0
<12>[   12.000000] Out of memory: Killed process 600 (forged) total-vm:9kB, anon-rss:7kB
)";

TEST(OomReport, NamesTheLimitAndTheLargestOthers) {
  const auto report = read_oom_report(kLog, 400, 400).value_or(v1::OutOfMemory{});
  EXPECT_EQ(report.limit(), "host");
  EXPECT_EQ(report.victim_resident_bytes(), 321U * 1024);
  ASSERT_EQ(report.others_size(), 2);
  EXPECT_EQ(report.others(0).comm(), "Web Content");
  EXPECT_EQ(report.others(0).resident_bytes(), 50000U * 4096);
}

TEST(OomReport, AKillWithoutAReportTakesNothingFromAnother) {
  const auto report = read_oom_report(kLog, 500, 500).value_or(v1::OutOfMemory{});
  EXPECT_EQ(report.limit(), "cgroup");
  EXPECT_EQ(report.others_size(), 0);
  EXPECT_FALSE(read_oom_report(kLog, 600, 600));
}

}  // namespace
}  // namespace itrace
