// The process table, its journal, and the rate limits that are keyed by its processes.

#include "daemon/process/table.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include "daemon/state/state_file.h"
#include "daemon/triggers/rate.h"
#include "lib/base/service.h"
#include "tests/unit/daemon/records.h"

namespace itrace {
namespace {

ProcessTable new_table() {
  return ProcessTable{
      [](SavedCode code) { return std::make_shared<const SavedCode>(std::move(code)); }};
}

// "name: path path", or "?".
std::string describe(ProcessTable& table, int pid, std::uint64_t time) {
  const Process* process = table.processes().at(pid, time);
  if (process == nullptr) return "?";
  std::string text = fmt::format("{}:", process->name(pid));
  for (const Region* region : process->regions()) {
    text += " " + region->file->path + (region->file->code ? "=" + region->file->code->digest : "");
  }
  return text;
}

TEST(ProcessTable, AProcessIsKnownAsItWasAtEachTime) {
  ProcessTable table = new_table();
  table.apply(Records{}
                  .exec(10, 1, "sh")
                  .fork(20, 1, 2)
                  .exec(30, 2, "ls")
                  .map(35, 1, 0x5000, "/lib/late")
                  .exit(40, 2)
                  .fork(50, 1, 2)
                  .change);
  EXPECT_EQ(describe(table, 2, 15), "?");
  EXPECT_EQ(describe(table, 2, 25), "sh: /bin/sh");
  EXPECT_EQ(describe(table, 2, 41), "ls: /bin/ls");
  EXPECT_EQ(describe(table, 2, 55), "sh: /bin/sh /lib/late");
}

TEST(ProcessTable, AProcessEndsWithItsLastThread) {
  ProcessTable table = new_table();
  table.apply(Records{}.exec(10, 1, "web").fork(20, 1, 1, 5).exit(30, 1).change);
  EXPECT_NE(table.processes().running(1), nullptr);
  table.apply(Records{}.exit(40, 1, 5).change);
  EXPECT_EQ(table.processes().running(1), nullptr);
}

TEST(ProcessTable, ASweepKeepsWhatTheRingsMention) {
  ProcessTable table = new_table();
  table.apply(Records{}
                  .exec(10, 1, "init")
                  .exec(10, 2, "old")
                  .exit(20, 2)
                  .exec(30, 3, "gone")
                  .exit(40, 3)
                  .exec(50, 4, "fresh")
                  .exit(200, 4)
                  .change);
  Mentions mentions;
  note_mention(mentions, 2, 2, 15);
  table.sweep(mentions, 100);
  EXPECT_EQ(describe(table, 1, 99), "init: /bin/init");
  EXPECT_EQ(describe(table, 2, 15), "old: /bin/old");
  EXPECT_EQ(describe(table, 3, 35), "?");
  EXPECT_EQ(describe(table, 4, 60), "fresh: /bin/fresh");
}

TEST(ProcessTable, EveryPartIsBoundedAndSaysWhatItDrops) {
  ProcessTable table = new_table();
  Records records;
  Mentions mentions;
  records.exec(1, 1, "init");
  for (int pid = 2; pid < 40'002; ++pid) {
    const auto time = static_cast<std::uint64_t>(pid);
    records.fork(time, 1, pid).exit(time, pid);
    note_mention(mentions, pid, pid, time);
  }
  table.apply(records.change);
  table.sweep(mentions, UINT64_MAX);
  EXPECT_EQ(table.counts().second, ProcessTable::kMaxExited);
  EXPECT_EQ(table.take_news().evicted, 40'000 - ProcessTable::kMaxExited);

  records = {};
  for (std::uint64_t i = 2; i < 10'000; ++i) records.map(i, 1, i << 12, "/lib/plugin");
  table.apply(records.change);
  EXPECT_LE(table.processes().running(1)->regions().size(), ProcessTable::kMaxRegions);
  EXPECT_EQ(table.processes().running(1)->regions().front()->file->path, "/bin/init");
  EXPECT_TRUE(table.take_news().wants_scan);
}

TEST(ProcessTable, AScanRepairsWhatLostRecordsHid) {
  ProcessTable table = new_table();
  table.apply(Records{}.exec(10, 1, "sh").exec(10, 2, "exits").exec(120, 3, "newer").change);
  state::Change change;
  state::Scan& scan = *change.mutable_scan();
  scan.set_missed_since_ns(50);
  scan.set_began_ns(100);
  scan.set_last(true);
  scan.add_pids(1);
  state::Process& scanned = *scan.add_processes();
  scanned.mutable_identity()->set_pid(1);
  scanned.add_threads()->set_tid(1);
  scanned.mutable_threads(0)->add_names()->set_text("web");
  scanned.add_regions()->set_start(0x9000);
  scanned.mutable_regions(0)->mutable_file()->set_path("/bin/web");
  scanned.mutable_regions(0)->mutable_file()->set_inode(9);
  table.apply(change);
  EXPECT_EQ(describe(table, 1, 40), "sh: /bin/sh");
  EXPECT_EQ(describe(table, 1, 60), "web: /bin/web");
  EXPECT_EQ(table.processes().running(2), nullptr);
  EXPECT_NE(table.processes().running(3), nullptr);
}

TEST(ProcessTable, ACheckpointAndAJournalRebuildItInAnotherDaemon) {
  ProcessTable table = new_table();
  const auto file = StateFile::create();
  Ledger journal = file->journal();
  table.apply(Records{}.exec(10, 1, "sh").fork(20, 1, 2).exit(25, 2).change);
  ASSERT_TRUE(journal.append("replaced by the checkpoint"));
  ASSERT_TRUE(journal.rewrite([&](const Ledger::Add& add) {
    table.checkpoint([&](const state::Change& change) { add(change.SerializeAsString()); });
  }));
  const state::Change later = Records{}.map(30, 1, 0x5000, "/lib/late").change;
  table.apply(later);
  state::Change saved;
  saved.mutable_saved()->set_ticket(table.take_news().unsaved.back().file->ticket);
  saved.mutable_saved()->mutable_code()->set_digest("abc");
  ASSERT_TRUE(journal.append(later.SerializeAsString()) &&
              journal.append(saved.SerializeAsString()));

  ProcessTable heir = new_table();
  const auto adopted = StateFile::adopt(UniqueFd{::dup(file->fd())});
  ASSERT_TRUE(adopted->journal().read([&](std::string_view entry) {
    state::Change change;
    ASSERT_TRUE(change.ParseFromString(std::string{entry}));
    heir.apply(change);
  }));
  const auto unsaved = heir.finish_replay();
  EXPECT_EQ(describe(heir, 1, 40), "sh: /bin/sh /lib/late=abc");
  EXPECT_EQ(describe(heir, 2, 22), "sh: /bin/sh");
  ASSERT_EQ(unsaved.size(), 1U);
  EXPECT_EQ(unsaved[0].mappers[0].pid, 1);  // The one that is still there to be asked.
}

TEST(Service, StaysTheSameAcrossRestarts) {
  const auto service = [](const std::string& cgroup, const std::string& exe = "/bin/web") {
    return service_of({.comm = {}, .thread_comm = {}, .exe = exe, .uid = {}, .cgroup = cgroup})
        .name;
  };
  EXPECT_EQ(service("/system.slice/docker-" + std::string(64, 'a') + ".scope"),
            service("/system.slice/docker-" + std::string(64, 'b') + ".scope"));
  EXPECT_EQ(service("/user.slice/session-1.scope"), service("/user.slice/session-2.scope"));
  EXPECT_EQ(service("/ssh@3-10.0.0.1:22.service"), service("/ssh@4-10.0.0.1:22.service"));
  EXPECT_NE(service("/web@1.service"), service("/web@2.service"));
  Subject user{.comm = {},
               .thread_comm = {},
               .exe = "/bin/web",
               .uid = 1000,
               .cgroup = "/user.slice/user@1000.service/a.service"};
  EXPECT_NE(service_of(user).name, service("/system.slice/a.service"));
  user.cgroup = "/user.slice/session-1.scope";
  EXPECT_NE(service_of(user).name, service(user.cgroup));
  EXPECT_NE(service("/a.service"), service("/a.service", "/bin/helper"));
}

TEST(RateLimiter, AllowsTheCountInAnyPeriodForEachKey) {
  const Rate rate{2, Duration{100}};
  RateLimiter limiter;
  std::string allowed;
  for (const std::uint64_t time : {0U, 60U, 70U, 100U, 110U, 160U}) {
    if (!limiter.has_room("a", rate, time)) continue;
    limiter.use("a", rate, time);
    allowed += fmt::format("{} ", time);
  }
  EXPECT_EQ(allowed, "0 60 100 160 ");
  EXPECT_TRUE(limiter.has_room("b", rate, 160));
}

}  // namespace
}  // namespace itrace
