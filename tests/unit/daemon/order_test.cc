// What must happen before what, so that a crash survives whenever the daemon dies.

#include <sys/ioctl.h>
#include <sys/socket.h>

#include "daemon/snapshot/publisher.h"
#include "daemon/store/store.h"
#include "daemon/triggers/crash/connector.h"
#include "tests/unit/daemon/rig.h"

namespace itrace {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using enum GroupKind;

class Ordering : public testing::Test, protected Rig {
 protected:
  ~Ordering() override { kernel.on_call = nullptr; }

  // Calls `check` just before the kernel is asked that of the event.
  void before(unsigned long request, const PerfEvent& event, const Task& check) {
    kernel.on_call = [this, request, id = event.id(), check](FakeKernel::Call call) {
      if (call.request != request || call.event_id != id) return;
      ++calls;
      check();
    };
  }

  std::string name_at(std::int32_t pid, std::uint64_t time_ns) {
    const Process* process = tracker.table().processes().at(pid, time_ns);
    return process != nullptr ? std::string{process->name(pid)} : "?";
  }

  Incident fatal(std::int32_t pid, std::uint64_t time_ns) {
    Incident incident;
    incident.subject = CaughtThread{pid, pid};
    incident.time_ns = time_ns;
    incident.danger = Incident::Danger::kFatal;
    return incident;
  }

  std::atomic<int> calls = 0;
};
using SequenceOrder = Ordering;
using TrackerOrder = Ordering;
using DispatcherOrder = Ordering;
using JobOrder = Ordering;

TEST_F(SequenceOrder, AFrozenGroupIsReArmedOnlyOnceTheKeeperCouldHoldItsCopy) {
  std::size_t copies_kept = 0;
  state->saving.listen([&](state::Recorder& /*latest*/) {
    std::vector<Keepsake> items;
    state->keeping(items);
    copies_kept = static_cast<std::size_t>(
        std::count_if(items.begin(), items.end(),
                      [](const Keepsake& item) { return item.key >= kFirstCaptureKey; }));
  });
  start(7, "web");
  crash(1, 7);
  before(PERF_EVENT_IOC_REFRESH, *group(kSampling, 1).find(EventRole::kLeader), [&] {
    EXPECT_EQ(saved.jobs_size(), 1);
    EXPECT_EQ(copies_kept, 1U);
  });
  sequence.run();
  ASSERT_TRUE(run_until([&] {
    return kernel.runs(group(kSampling, 1).main()) && kernel.runs(group(kPt, 1).main());
  }));
  sequence.run();
  EXPECT_EQ(calls, 1) << "a leader that is armed twice lets a crash pass";
}

TEST_F(SequenceOrder, ANoticeIsGivenUpOnlyOnceItsJobIsInTheState) {
  start(7, "web");
  crash(0, 7);
  std::optional<bool> unread_when_first_saved;
  state->saving.listen([&](state::Recorder& latest) {
    if (latest.jobs_size() == 1 && !unread_when_first_saved)
      unread_when_first_saved = group(kNotices, 0).has_unread();
  });
  sequence.run();
  EXPECT_EQ(unread_when_first_saved, true);
  EXPECT_FALSE(group(kNotices, 0).has_unread());
}

TEST_F(SequenceOrder, AGroupStaysFrozenWhileItsNoticeIsUnread) {
  start(7, "web");
  sequence.collecting.listen([&, once = true]() mutable {
    if (!std::exchange(once, false)) return;
    crash(0, 7);
    group(kSampling, 0).check_fired();
  });
  sequence.run();
  EXPECT_FALSE(kernel.runs(group(kSampling, 0).main()));
  sequence.run();
  EXPECT_TRUE(run_until([&] { return kernel.runs(group(kSampling, 0).main()); }));
}

TEST_F(SequenceOrder, ACrashThatFiresNothingIsReArmedWithoutACopy) {
  configure("[trigger.crash]\nmatch = ['db']");
  start(7, "web");
  crash(0, 7);
  sequence.run();
  EXPECT_TRUE(kernel.runs(group(kSampling, 0).main()));
  EXPECT_EQ(queue.figures().copies, 0U);
}

TEST_F(SequenceOrder, ACrashIsCopiedBeforeItsRingsAreReplaced) {
  start(7, "web");
  FakeKernel::write_trace(group(kPt, 0).main(), "the last moment");
  crash(0, 7);
  configure("[pt]\nbuffer_per_cpu = '64K'");
  ASSERT_EQ(all_jobs().size(), 2U);
  for (const JobPtr& job : all_jobs()) {
    ASSERT_TRUE(job->trace);
    std::string trace;
    for (const auto& ring : job->trace->index().rings())
      trace += text_of(job->trace->bytes(ring.trace()));
    EXPECT_EQ(trace, "the last moment") << job->header().trigger().kind();
  }
}

TEST_F(TrackerOrder, RecordsOfAllCpusAreAppliedByTime) {
  sideband(0, Records{}.exec(10, 1, "sh").exec(30, 2, "ls"));
  sideband(1, Records{}.fork(20, 1, 2));
  tracker.drain();
  EXPECT_EQ(name_at(2, 25), "sh");
  EXPECT_EQ(name_at(2, 35), "ls");
}

TEST_F(TrackerOrder, AStormIsForgottenOnceItIsOver) {
  sideband(0, Records{}.exec(10, 1, "sh"));
  for (int pid = 2; pid < 6000; ++pid) {
    const std::uint64_t time = 10 * static_cast<std::uint64_t>(pid);
    sideband(0, Records{}.fork(time, 1, pid).exit(time + 1, pid));
    tracker.drain();
  }
  ASSERT_GT(tracker.table().counts().second, 0U);
  EXPECT_TRUE(run_until([&] {
    tracker.tidy();
    return tracker.table().counts().second == 0;
  }));
  EXPECT_NE(tracker.table().processes().running(1), nullptr);
}

TEST_F(TrackerOrder, ASuccessorSkipsWhatWasJournalledButNotYetReleased) {
  sideband(0, Records{}.exec(10, 1, "sh").fork(20, 1, 2));
  tracker.drain();
  group(kSideband, 0).main().set_tail(0);
  Journal later_journal{state->journal(), nullptr};
  Tracker later{loop, clock, rings, losses, later_journal};
  later.replay();
  later.drain();
  EXPECT_EQ(later.records_seen(), 0U);
  EXPECT_NE(later.table().processes().running(2), nullptr);
}

TEST_F(TrackerOrder, TheSidebandIsReadBeforeAnyRingCloses) {
  start(7, "web");
  configure("[scheduler]\nenabled = false");
  EXPECT_EQ(name_at(7, clock.now()), "web");
}

TEST_F(DispatcherOrder, AMatchSeesTheExecJustBeforeTheCrash) {
  configure("[trigger.crash]\nmatch = ['web']");
  start(7, "web");
  EXPECT_TRUE(dispatcher.dispatch(fatal(7, clock.now())));
}

TEST_F(DispatcherOrder, ASecondReportIsKnownBeforeItCanUseUpTheRate) {
  configure("[trigger.crash]\nrate = '2/min'");
  for (const std::int32_t pid : {7, 8, 9}) start(pid, "web");
  std::vector<bool> fired;
  for (const std::int32_t pid : {7, 7, 7, 8, 9})
    fired.push_back(dispatcher.dispatch(fatal(pid, clock.now())));
  EXPECT_THAT(fired, ElementsAre(true, false, false, true, false));
}

TEST_F(DispatcherOrder, ProcIsNotAskedAboutAPidThatHasANewOwner) {
  proc.users[7] = 1000;
  start(7, "web");
  const std::uint64_t crashed = clock.now();
  sideband(0, Records{}.exit(clock.now(), 7));
  start(7, "db");
  ASSERT_TRUE(dispatcher.dispatch(fatal(7, crashed)));
  ASSERT_TRUE(dispatcher.dispatch(fatal(7, clock.now())));
  EXPECT_EQ(all_jobs()[0]->header().trigger().comm(), "web");
  EXPECT_FALSE(all_jobs()[0]->header().trigger().has_uid());
  EXPECT_EQ(all_jobs()[1]->header().trigger().uid(), 1000U);
}

TEST_F(JobOrder, EveryTraceStopsBeforeAnyRunsAgain) {
  before(PERF_EVENT_IOC_ENABLE, group(kPt, 0).main(),
         [&] { EXPECT_FALSE(kernel.runs(group(kPt, 1).main())); });
  request();
  ASSERT_TRUE(copied());
  EXPECT_EQ(calls, 1);
  EXPECT_TRUE(kernel.runs(group(kPt, 1).main()));
}

TEST_F(JobOrder, TheRingsRecordAgainBeforeTheWritingBegins) {
  jobs.copied.listen([&](const JobPtr& /*job*/) {
    ++calls;
    EXPECT_TRUE(kernel.runs(group(kSampling, 0).main()));
  });
  start(7, "web");
  crash(0, 7);
  sequence.run();
  EXPECT_TRUE(run_until([&] { return calls == 1; }));
}

TEST_F(JobOrder, AJobLeavesTheStateOnlyOnceTheStoreHasItsSnapshot) {
  const auto store = must(Store::open(scratch / "state", {.keep_free = Limit{}}));
  const auto code = must(CodeCache::open(*store, {}));
  CodeFetcher fetcher{loop, clock, proc, tracker, privacy, *code};
  const Publisher publisher{loop,
                            jobs,
                            {losses,
                             tracker,
                             inspector,
                             privacy,
                             fetcher,
                             *store,
                             {sources().begin(), sources().end()},
                             {}}};
  start(7, "web");
  crash(0, 7);
  sequence.run();
  const std::string id = saved.jobs(0).header().id();
  state->saving.listen([&](state::Recorder& latest) {
    EXPECT_TRUE(latest.jobs_size() == 1 || store->contains(id));
  });
  ASSERT_TRUE(run_until([&] { return jobs.idle(); }));
  EXPECT_THAT(saved.jobs(), IsEmpty());
}

TEST_F(JobOrder, ASuccessorRedoesNeitherAPublishedJobNorOneThatKillsDaemons) {
  State::Inherited left;
  for (const char* id : {"published", "deadly", "half done"})
    left.saved.add_jobs()->mutable_header()->set_id(id);
  left.saved.mutable_jobs(1)->set_adoptions(5);
  jobs.restore(left, [](const std::string& id) { return id == "published"; });
  ASSERT_EQ(all_jobs().size(), 1U);
  EXPECT_EQ(all_jobs()[0]->header().id(), "half done");
  EXPECT_EQ(all_jobs()[0]->order.data.adoptions(), 1U);
}

TEST_F(JobOrder, ACrashKeepsItsSignalWhicheverDaemonSeesTheExit) {
  start(7, "web");
  Incident dumping = fatal(7, clock.now());
  dumping.signal_follows = true;
  intake.report(std::move(dumping));
  ASSERT_TRUE(run_until([&] { return saved.jobs_size() == 1; }));

  Rig successor;
  State::Inherited left;
  left.saved = saved;
  successor.jobs.restore(left, [](const std::string& /*id*/) { return false; });
  successor.jobs.amend_signal(8, SIGABRT);
  successor.jobs.amend_signal(7, SIGSEGV);
  successor.jobs.amend_signal(7, SIGKILL);  // Of another process that got its pid.
  ASSERT_EQ(successor.saved.jobs_size(), 1);
  EXPECT_EQ(successor.saved.jobs(0).header().trigger().signal_name(), "SIGSEGV");
  EXPECT_FALSE(successor.saved.jobs(0).awaits_signal());
}

TEST_F(JobOrder, ASuccessorAsksForTheSignalOfADumpThatBeganBeforeIt) {
  State::Inherited left;
  state::Job& dumping = *left.saved.add_jobs();
  dumping.set_awaits_signal(true);
  dumping.mutable_header()->mutable_trigger()->set_pid(7);
  dumping.mutable_header()->mutable_trigger()->set_tid(8);
  jobs.restore(left, [](const std::string& /*id*/) { return false; });
  proc.dying[8] = SIGBUS;

  UniqueFd silent{::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)};
  const CrashConnector connector{loop, proc, jobs, std::move(silent), nullptr};
  ASSERT_TRUE(run_until([&] { return jobs.awaited_signals().empty(); }));
  EXPECT_EQ(all_jobs().at(0)->header().trigger().signal_name(), "SIGBUS");
}

}  // namespace
}  // namespace itrace
