#include "daemon/store/store.h"

#include <fmt/core.h>
#include <rapidcheck.h>
#include <sys/wait.h>

#include <csignal>
#include <ctime>
#include <thread>

#include "daemon/store/code_shelf.h"
#include "daemon/store/eviction.h"
#include "itrace/v1/recorder.pb.h"
#include "lib/base/service.h"
#include "tests/unit/store/scratch.h"

namespace itrace {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::IsSupersetOf;

class StoreTest : public testing::Test {
 protected:
  void SetUp() override { reopen(); }

  void reopen() {
    store.reset();
    store = must(Store::open(scratch / "state", config));
    store->on_removed([this](const std::string& id, const std::string&) { removed.push_back(id); });
  }

  void limit(std::uint64_t bytes) {
    config.max_size = {.bytes = bytes};
    store->configure(config);
  }

  // The id starts with the service's name.
  Result<> add(const std::string& id, std::size_t size = kMiB, const std::string& code = "") {
    v1::Snapshot manifest;
    manifest.mutable_trigger()->set_comm(id.substr(0, id.find('-')));
    manifest.mutable_trigger()->set_uid(user);
    Subject subject;
    subject.comm = manifest.trigger().comm();
    subject.uid = user;
    manifest.set_service(service_of(subject).name);
    manifest.mutable_time()->set_seconds(++now);
    manifest.mutable_trigger()->set_pid(7);

    manifest.set_perf_data_bytes(size);
    ITRACE_TRY(pending, store->begin(id, manifest.service(), size));
    ITRACE_TRY(data, pending->create("perf.data"));
    ITRACE_CHECK(write_all(data.get(), bytes_of("PERFILE2" + std::string(size - 8, 'x'))));
    if (!code.empty()) {
      manifest.add_code()->set_file("buildid/ab/elf");
      ITRACE_CHECK(pending->link(store->code_dir() + "/" + code, "buildid/ab/elf"));
    }
    return pending->publish(manifest);
  }

  std::vector<v1::Snapshot> all(ListQuery query = {}) {
    std::vector<v1::Snapshot> found;
    do {
      query.page_token = must(store->list(query, found));
    } while (!query.page_token.empty());
    return found;
  }

  std::vector<std::string> ids(const ListQuery& query = {}) {
    std::vector<std::string> found;
    for (const v1::Snapshot& each : all(query)) found.push_back(each.id());
    return found;
  }

  // What `du` would say.
  std::uint64_t on_disk() const {
    std::map<ino_t, std::uint64_t> sizes;
    for (const FolderEntry& entry : must(walk_folder(scratch.folder("state").get()))) {
      if (entry.path.find('/') == std::string::npos) continue;
      sizes[entry.status.st_ino] = static_cast<std::uint64_t>(entry.status.st_size);
    }
    std::uint64_t total = 0;
    for (const auto& [inode, size] : sizes) total += size;
    return total;
  }

  CodeShelf::Hold shelve(const std::string& digest, std::size_t size) {
    scratch.write("state/incomplete/x", std::string(size, 'c'));
    return must(store->code_shelf().add("x", digest, 0));
  }

  const Scratch scratch;
  StoreConfig config{.max_size = {.bytes = kGiB}, .keep_free = Limit{}};
  std::unique_ptr<Store> store;
  std::vector<std::string> removed;
  std::uint32_t user = 0;  // Whose programs crash.
  std::int64_t now = std::time(nullptr) - 7200;
};

TEST_F(StoreTest, FindsByIdPrefixOrLatestAndNeverByPath) {
  v1::Snapshot found;
  EXPECT_THAT(error_of(store->get("latest", found)), HasSubstr("no snapshots yet"));
  for (const char* id : {"web-12", "web-1", "db-1"}) must(add(id, 100));
  reopen();
  for (const auto& [typed, id] : std::map<std::string, std::string>{
           {"latest", "db-1"}, {"d", "db-1"}, {"web-1", "web-1"}, {"web-12", "web-12"}}) {
    must(store->get(typed, found));
    EXPECT_EQ(found.id(), id);
    EXPECT_EQ(found.path(), scratch / ("state/snapshots/" + id));
    EXPECT_EQ(found.damage(), "");
  }
  EXPECT_THAT(error_of(store->get("web", found)), HasSubstr("ambiguous"));
  for (const char* id : {"", "..", "../snapshots/db-1", "db-1/"}) {
    EXPECT_FALSE(store->lease(id)) << id;
    EXPECT_FALSE(store->remove(id)) << id;
  }
  EXPECT_FALSE(store->begin("../x", "s", 1));
  EXPECT_FALSE(must(store->begin("x", "s", 1))->create("../y"));
}

TEST_F(StoreTest, ListsInPagesByMatchAndTime) {
  for (const char* id : {"a-1", "b-1", "a-2", "b-2", "a-3"}) must(add(id, 100));
  ListQuery query;
  query.page_size = 2;
  EXPECT_THAT(ids(query), ElementsAre("a-1", "b-1", "a-2", "b-2", "a-3"));
  query.match = must(Matcher::parse({"a"}));
  EXPECT_THAT(ids(query), ElementsAre("a-1", "a-2", "a-3"));
  query.since_ns = (now - 2) * 1000000000;
  std::vector<v1::Snapshot> page;
  EXPECT_EQ(must(store->list(query, page)), "");
  EXPECT_EQ(page.size(), 2U);
  query.page_token = "nonsense";
  EXPECT_THAT(error_of(store->list(query, page)), HasSubstr("page token"));
}

TEST_F(StoreTest, ACrashLoopEvictsOnlyItsOwnAndLeavesRoom) {
  limit(16 * kMiB);
  for (const char* id : {"quiet-1", "quiet-2", "quiet-3"}) must(add(id));
  for (int count = 1; count <= 40; ++count) {
    must(add(fmt::format("loop-{}", count)));
    ASSERT_LE(on_disk(), 16 * kMiB);
    if (count != 30) continue;
    const std::size_t before = removed.size();
    must(add("single-1", 3 * kMiB));
    EXPECT_EQ(removed.size(), before);
  }
  EXPECT_THAT(ids(),
              IsSupersetOf({"quiet-1", "quiet-2", "quiet-3", "single-1", "loop-1", "loop-40"}));
  EXPECT_THAT(removed, Contains("loop-2"));
}

TEST_F(StoreTest, ACrashLoopSparesTheFirstSnapshotOfEachBugOfItsService) {
  limit(16 * kMiB);
  for (int count = 1; count <= 40; ++count) {
    const std::string id = fmt::format("loop-{}", count);
    must(add(id));
    v1::Analysis analysis;
    analysis.set_signature(count == 5 || count == 6 ? "1-bbbbbbbbbbbb" : "1-aaaaaaaaaaaa");
    ASSERT_TRUE(store->annotate(id, analysis));
  }
  EXPECT_THAT(ids(), IsSupersetOf({"loop-1", "loop-5", "loop-40"}));
  EXPECT_THAT(removed, IsSupersetOf({"loop-4", "loop-6"}));
}

TEST_F(StoreTest, AFirstCrashFindsRoomInAFullStore) {
  limit(8 * kMiB);
  for (int count = 1; count <= 9; ++count) must(add(fmt::format("loop-{}", count)));
  must(add("big-1", 5 * kMiB));
  EXPECT_THAT(ids(), ElementsAre("loop-1", "loop-9", "big-1"));
  must(add("loop-10"));
  EXPECT_THAT(ids(), ElementsAre("loop-1", "big-1", "loop-10"));
  EXPECT_THAT(error_of(add("loop-11", 3 * kMiB)), HasSubstr("raise max_size"));
  EXPECT_THAT(ids(), ElementsAre("loop-1", "big-1", "loop-10"));
}

TEST_F(StoreTest, AUserWhoCrashesEverNewProgramsSparesTheOnlyCrashOfOthers) {
  limit(20 * kMiB);
  must(add("db-1"));
  user = 1001;
  must(add("editor-1"));
  user = 1000;
  for (int count = 0; count < 40; ++count) must(add(fmt::format("test{}-1", count)));
  EXPECT_GE(removed.size(), 20U);
  EXPECT_THAT(ids(), IsSupersetOf({"db-1", "editor-1", "test32-1", "test39-1"}));
}

TEST_F(StoreTest, AFolderThatIsSeenInMidCopyIsCountedWholeLater) {
  must(add("a-1"));
  const std::uint64_t size = all().at(0).size_bytes();
  const std::string data = scratch.read("state/snapshots/a-1/perf.data");
  scratch.write("state/snapshots/a-1/perf.data", data.substr(0, 100));
  must(remove_tree(AT_FDCWD, scratch / "state/index/a-1"));
  reopen();
  ASSERT_TRUE(all().at(0).damaged());
  scratch.write("state/snapshots/a-1/perf.data", data);
  store->vacuum();
  EXPECT_EQ(all().at(0).size_bytes(), size);
  v1::StoreStatus status;
  store->status(status);
  EXPECT_GE(status.size_bytes(), size);
}

TEST_F(StoreTest, AFileThatFailsBehindTheCallersBackPublishesNothing) {
  auto pending = must(store->begin("a-1", "a", kMiB));
  must(pending->create_behind("perf.data", [](int) -> Result<> { return fail(EIO, "bad disk"); }));
  v1::Snapshot manifest;
  EXPECT_THAT(error_of(pending->publish(manifest)), HasSubstr("bad disk"));
  pending.reset();
  EXPECT_THAT(ids(), IsEmpty());
  EXPECT_EQ(on_disk(), 0U);
}

TEST_F(StoreTest, RoomIsMadeBeforeTheWritingAndASnapshotIsSeenOnlyAfterIt) {
  limit(10 * kMiB);
  must(add("web-1", 3 * kMiB));
  must(add("web-2", 3 * kMiB));
  auto pending = must(store->begin("web-3", "web", 5 * kMiB));
  EXPECT_THAT(removed, ElementsAre("web-2"));
  must(write_all(must(pending->create("perf.data")).get(), bytes_of("PERFILE2")));
  EXPECT_FALSE(store->contains("web-3"));
  EXPECT_FALSE(store->begin("web-4", "web", 6 * kMiB)) << "the same room was given twice";
  v1::Snapshot manifest;
  must(pending->publish(manifest));
  EXPECT_TRUE(store->contains("web-3"));
  pending.reset();
  EXPECT_TRUE(store->begin("web-4", "web", 4 * kMiB));
}

TEST_F(StoreTest, NothingIsEvictedForWhatCannotFit) {
  limit(8 * kMiB);
  for (const char* id : {"a-1", "a-2", "a-3"}) must(add(id));
  EXPECT_EQ(store->begin("b-1", "b", 9 * kMiB).error().code, ENOSPC);
  EXPECT_EQ(store->begin("b-1", "b", UINT64_MAX).error().code, ENOSPC);
  config.keep_free = Limit{.percent = 100};
  store->configure(config);
  EXPECT_THAT(error_of(add("a-4")), HasSubstr("keep_free"));
  store->vacuum();
  EXPECT_THAT(removed, IsEmpty());
  EXPECT_THAT(scratch.names("state/incomplete"), IsEmpty());
}

TEST_F(StoreTest, PinsSurviveRestartsAgeAndLimits) {
  for (const char* id : {"a-1", "a-2", "a-3"}) must(add(id));
  EXPECT_EQ(must(store->pin("a-2", true)), "a-2");
  config.max_age = std::chrono::hours{1};
  reopen();
  now += 7000;
  must(add("a-4"));
  store->vacuum();
  EXPECT_THAT(ids(), ElementsAre("a-2", "a-4"));
  limit(100 * kKiB);
  store->vacuum();
  ASSERT_THAT(ids(), ElementsAre("a-2"));
  EXPECT_TRUE(all()[0].pinned());
  must(store->pin("a-2", false));
  store->vacuum();
  EXPECT_THAT(ids(), IsEmpty());
}

TEST_F(StoreTest, ALeaseOutlivesDeletion) {
  must(add("a-1"));
  auto lease = must(store->lease("latest"));
  must(store->remove("a-1"));
  EXPECT_THAT(ids(), IsEmpty());
  EXPECT_EQ(must(read_file("perf.data", kMiB, lease->dir())).size(), kMiB);
  lease.reset();
  EXPECT_EQ(on_disk(), 0U);
  v1::StoreStatus status;
  store->status(status);
  EXPECT_EQ(status.size_bytes(), 0U);
}

TEST_F(StoreTest, DamageIsListedAndHidesNothing) {
  const auto hold = shelve("aa", 10);
  for (int count = 1; count <= 7; ++count) must(add(fmt::format("a-{}", count), 100, "aa"));
  scratch.write("state/snapshots/a-1/perf.data", "PERFILE2");
  scratch.write("state/snapshots/a-2/manifest.json", "{\"id\": ");
  scratch.write("state/snapshots/a-3/manifest.json", "{\"format_version\": 9}");
  must(remove_tree(AT_FDCWD, scratch / "state/snapshots/a-4/buildid"));
  must(remove_tree(AT_FDCWD, scratch / "state/snapshots/a-5/manifest.json"));
  ASSERT_EQ(::mkfifo((scratch / "state/snapshots/a-5/manifest.json").c_str(), 0600), 0);
  must(remove_tree(AT_FDCWD, scratch / "state/snapshots/a-6"));
  scratch.write("state/index/a-7", scratch.read("state/index/a-7") + "torn");
  for (int start = 0; start < 2; ++start, reopen()) {
    std::map<std::string, std::string> damage;
    for (const v1::Snapshot& each : all()) damage[each.id()] = each.damage();
    EXPECT_EQ(damage.size(), 6U);
    EXPECT_EQ(damage.at("a-1"), "perf.data has 8 bytes, and should have 100");
    EXPECT_THAT(damage.at("a-2"), HasSubstr("manifest.json is not valid"));
    EXPECT_THAT(damage.at("a-3"), HasSubstr("upgrade itraced"));
    EXPECT_EQ(damage.at("a-4"), "buildid/ab/elf is missing");
    EXPECT_EQ(damage.at("a-5"), "manifest.json is not a regular file");
    EXPECT_EQ(damage.at("a-7"), "");
  }
  EXPECT_EQ(must(store->remove("a-5")), "a-5");
}

TEST_F(StoreTest, AKillAtAnyMomentLeavesOnlyWholeSnapshots) {
  limit(6 * kMiB);
  for (int round = 0; round < 8; ++round) {
    store.reset();
    const pid_t child = ::fork();
    if (child == 0) {
      ::alarm(120);
      store = must(Store::open(scratch / "state", config));
      for (int count = 0;; ++count) (void)add(fmt::format("a-{}-{}", round, count));
    }
    while (scratch.names("state/incomplete").empty()) {
      ASSERT_EQ(::waitpid(child, nullptr, WNOHANG), 0);
      std::this_thread::sleep_for(std::chrono::milliseconds{1});
    }
    std::this_thread::sleep_for(std::chrono::milliseconds{round * 7});
    ::kill(child, SIGKILL);
    ::waitpid(child, nullptr, 0);
    now += 100;
    reopen();
    EXPECT_THAT(scratch.names("state/incomplete"), IsEmpty());
    EXPECT_EQ(scratch.names("state/snapshots").size(), ids().size());
    for (const v1::Snapshot& each : all()) EXPECT_EQ(each.damage(), "");
  }
}

TEST_F(StoreTest, CodeCountsOnceAndGoesWithItsLastUser) {
  auto hold = shelve("aa", 4 * kMiB);
  shelve("bb", kMiB);
  must(add("a-1", 100, "aa"));
  must(add("a-2", 100, "aa"));
  v1::StoreStatus status;
  store->status(status);
  EXPECT_NEAR(static_cast<double>(status.size_bytes()), 5 * kMiB, 100 * kKiB);
  store->code_shelf().collect({kGiB, 0});
  EXPECT_THAT(scratch.names("state/code"), ElementsAre("aa", "bb"));

  store->code_shelf().start_collecting();
  hold.reset();
  limit(6 * kMiB);
  must(add("b-1"));
  EXPECT_THAT(removed, IsEmpty());
  must(store->remove("a-1"));
  EXPECT_THAT(scratch.names("state/code"), ElementsAre("aa"));
  must(store->remove("a-2"));
  EXPECT_THAT(scratch.names("state/code"), IsEmpty());
}

TEST_F(StoreTest, OthersCanNeitherReadItNorUseIt) {
  const mode_t before = ::umask(0);
  const auto hold = shelve("aa", 10);
  must(add("a-1", 100, "aa"));
  ::umask(before);
  for (const FolderEntry& entry : must(walk_folder(scratch.folder("").get()))) {
    EXPECT_EQ(entry.status.st_mode & 027, 0U) << entry.path;
  }
  EXPECT_THAT(error_of(Store::open(scratch / "state", config)), HasSubstr("another itraced"));
}

TEST_F(StoreTest, ThreadsShareItSafely) {
  limit(4 * kMiB);
  std::atomic<bool> done{false};
  store->on_removed([](const std::string&, const std::string&) {});
  std::thread reader{[&] {
    while (!done) {
      for (const v1::Snapshot& each : all()) EXPECT_EQ(each.damage(), "");
      if (const auto lease = store->lease("latest")) {
        EXPECT_TRUE(read_file("perf.data", kMiB, (*lease)->dir()));
      }
      store->vacuum();
    }
  }};
  for (int count = 0; count < 40; ++count) EXPECT_TRUE(add(fmt::format("a-{}", count), kMiB / 4));
  done = true;
  reader.join();
}

TEST(Eviction, OnlyASnapshotByHandDisplacesTheFirstOfItsKind) {
  const std::vector<Tenant> two(2, {.service = 0, .bytes = 1, .removable = true});
  EXPECT_THAT(eviction_order(two, 0), testing::ElementsAre(1));
  EXPECT_THAT(eviction_order(two, 0, true), testing::ElementsAre(1, 0));
}

TEST(Eviction, NeverTakesWhatIsProtected) {
  EXPECT_TRUE(
      rc::check([](const std::vector<std::tuple<std::uint8_t, std::uint16_t, bool>>& drawn) {
        std::vector<Tenant> snapshots;
        std::vector<std::size_t> own;
        for (const auto& [service, bytes, removable] : drawn) {
          if (service % 4 == 0) own.push_back(snapshots.size());
          snapshots.push_back({.service = service % 4U, .bytes = bytes, .removable = removable});
        }
        const auto order = eviction_order(snapshots, 0);
        RC_ASSERT(std::set<std::size_t>(order.begin(), order.end()).size() == order.size());
        for (const std::size_t index : order) {
          RC_ASSERT(snapshots.at(index).removable);
          if (own.size() >= 2) RC_ASSERT(snapshots[index].service == 0U && index != own.front());
        }
        for (const std::size_t index : over_share(snapshots, 0, 1000, 0)) {
          RC_ASSERT(snapshots.at(index).removable && snapshots[index].service == 0U);
          RC_ASSERT(index != own.front() && index != own.back());
        }
      }));
}

}  // namespace
}  // namespace itrace
