// Which traces are stopped and copied, for how long, and what a snapshot says of the stops.

#include <sys/ioctl.h>

#include <future>

#include "daemon/sources/pt/selection.h"
#include "tests/unit/daemon/rig.h"

namespace itrace {
namespace {

using namespace std::chrono_literals;
using testing::Contains;
using testing::ElementsAre;

using testing::UnorderedElementsAre;
using enum GroupKind;

constexpr const char* kProcessScope = "[trigger.crash]\nscope = 'process'\n";

template <int kCpus>
class Machine : public testing::Test, protected Rig {
 protected:
  Machine() : Rig(kCpus) {
    configure(kProcessScope);
    for (const std::int32_t pid : {7, 8, 9}) start(pid, "program" + std::to_string(pid));
    for (const int cpu : cpus.online) {
      switch_to(cpu, 9);
      cpu_of_trace_[group(kPt, cpu).main().id()] = cpu;
    }
    kernel.on_call = [this](FakeKernel::Call call) {
      const std::lock_guard lock{mutex_};
      const auto found = cpu_of_trace_.find(call.event_id);
      if (call.request == PERF_EVENT_IOC_DISABLE && found != cpu_of_trace_.end())
        stopped.push_back(found->second);
    };
  }
  ~Machine() override { kernel.on_call = nullptr; }

  std::vector<int> stopped;

 private:
  std::mutex mutex_;
  std::map<std::uint64_t, int> cpu_of_trace_;
};
using Stopping = Machine<4>;
using LargeMachine = Machine<32>;

TEST_F(Stopping, TheSubjectsCpusGoFirstAndTheIdleOnesLast) {
  switch_to(0, 0);
  switch_to(2, 0);
  switch_to(3, 7);
  const Holds holds = brake.stop({Scope::kMachine, 7});
  EXPECT_THAT(stopped, ElementsAre(3, 1, 0, 2));
}

TEST_F(Stopping, ACrashStopsItsOtherThreadsBeforeTheLoopKnowsOfIt) {
  switch_to(2, 7);
  crash(0, 7);
  EXPECT_THAT(stopped, UnorderedElementsAre(0, 2));
}

TEST_F(Stopping, ACrashDuringACopyKeepsItsStop) {
  switch_to(2, 7);
  request();
  sequence.run();
  crash(0, 7);
  std::vector<std::pair<bool, bool>> after_each_copy;
  queue.ended.listen([&] { after_each_copy.emplace_back(traces(1), traces(2)); });
  // The crash may have no job yet when the request's is copied.
  ASSERT_TRUE(run_until([&] { return all_jobs().size() == 2; }) && copied());
  EXPECT_THAT(after_each_copy, ElementsAre(std::pair{true, false}, std::pair{true, true}));
}

TEST_F(Stopping, SwitchRecordsWaitWithTheirTrace) {
  const PerfEvent& records = group(kPt, 0).records();
  const std::uint64_t head = records.head();
  Holds holds = brake.stop({});
  switch_to(0, 8);
  EXPECT_EQ(records.head(), head);
  holds.clear();
  switch_to(0, 7);
  EXPECT_NE(records.head(), head);
}

TEST_F(Stopping, TheLoopRunsAndEachTraceResumesWhileOthersAreBeingCopied) {
  std::promise<void> loop_has_run;
  std::atomic<bool> waiting = false;
  request();
  kernel.on_call = [&, id = group(kPt, 3).main().id()](FakeKernel::Call call) {
    if (call.request != PERF_EVENT_IOC_ENABLE || call.event_id != id) return;
    waiting = true;
    loop_has_run.get_future().wait_for(20s);
  };
  ASSERT_TRUE(run_until([&] { return waiting.load(); }));
  EXPECT_TRUE(traces(0));
  EXPECT_FALSE(traces(3));
  loop_has_run.set_value();
  EXPECT_TRUE(copied());
}

TEST_F(Stopping, StopsForNothingAreRationedByWhoCausesThem) {
  const Payer looper{Payer::Kind::kCgroup, 1};
  const Payer other{Payer::Kind::kCgroup, 2};
  auto wasted = brake.stop_in_case({}, looper);
  auto used = brake.stop_in_case({}, other);
  std::this_thread::sleep_for(40ms);
  used->claim();
  used.reset();
  wasted.reset();
  EXPECT_TRUE(traces(0));
  EXPECT_FALSE(brake.stop_in_case({}, looper));
  EXPECT_TRUE(brake.stop_in_case({}, other));
}

TEST_F(Stopping, ACrashLoopLosesTheFreezeForAWhileAndItsSuccessorKnows) {
  configure("[trigger.crash]\nmatch = ['db']");
  Group& samples = group(kSampling, 0);
  std::optional<bool> saved_first;
  kernel.on_call = [&, id = samples.find(EventRole::kLeader)->id()](FakeKernel::Call call) {
    if (call.request != PERF_EVENT_IOC_ENABLE || call.event_id != id) return;
    saved_first = std::any_of(saved.groups().begin(), saved.groups().end(),
                              [](const state::Group& entry) { return entry.unarmed(); });
  };
  int crashes = 0;
  for (; crashes < 100 && !samples.unarmed; ++crashes) {
    crash(0, 7);
    clock.skipped_ns += 5'000'000;
    sequence.run();
  }
  EXPECT_GT(crashes, 1);
  ASSERT_TRUE(samples.unarmed);
  EXPECT_EQ(saved_first, true);
  crash(0, 7);
  EXPECT_TRUE(kernel.runs(samples.main()));

  clock.skipped_ns += 60'000'000'000;
  sequence.run();
  crash(0, 7);
  EXPECT_FALSE(kernel.runs(samples.main()));
}

TEST_F(LargeMachine, ACrashOfOneProcessTouchesOnlyTheCpusThatItRanOn) {
  switch_to(20, 7);
  for (int turn = 0; turn < 50; ++turn) switch_to(20, 8 + turn % 2);
  switch_to(5, 7);
  for (const int cpu : cpus.online) FakeKernel::write_trace(group(kPt, cpu).main(), "trace");
  crash(5, 7);
  sequence.run();
  ASSERT_TRUE(copied());
  EXPECT_THAT(stopped, UnorderedElementsAre(5, 20));
  std::set<std::uint32_t> copied_cpus;
  for (const CopiedRing& ring : all_jobs().at(0)->trace->index().rings()) {
    if (ring.trace().size() + ring.records().size() != 0) copied_cpus.insert(ring.cpu());
  }
  EXPECT_THAT(copied_cpus, ElementsAre(5, 20));
  EXPECT_EQ(queue.figures().last_stop_bytes, 10U);
}

TEST_F(LargeMachine, TheCrashedCpuIsSafeAndRecordsAgainBeforeTheOthersAreSearched) {
  for (const int cpu : {20, 5}) FakeKernel::write_trace(group(kPt, cpu).main(), "trace");
  switch_to(20, 7);
  for (int turn = 0; turn < 50; ++turn) switch_to(20, 8 + turn % 2);
  std::promise<void> go_on;
  kernel.on_call = [&, id = group(kScheduler, 20).main().id()](FakeKernel::Call call) {
    if (call.event_id == id) go_on.get_future().wait_for(20s);
  };
  // What a successor would find.
  const auto kept = [&] {
    std::vector<Keepsake> items;
    state->keeping(items);
    std::erase_if(items, [](const Keepsake& item) { return item.key < kFirstCaptureKey; });
    const auto capture = must(Capture::adopt(UniqueFd{::dup(items.at(0).fd)}));
    std::string trace;
    for (const CopiedRing& ring : capture->index().rings())
      trace += text_of(capture->bytes(ring.trace()));
    return std::pair{trace, capture->index().unfinished()};
  };
  crash(5, 7);
  sequence.run();
  ASSERT_TRUE(run_until([&] { return traces(5); }));
  EXPECT_THAT(kept(), testing::Pair("trace", true));
  go_on.set_value();
  ASSERT_TRUE(copied());
  EXPECT_THAT(kept(), testing::Pair("tracetrace", false));
}

// One CPU, whose trace is made of pieces that each begin with a PSB.
class Selecting : public Machine<1> {
 protected:
  // `mark` counts the piece's TNT packets, and so names it.
  void write_piece(std::uint64_t tsc, std::size_t mark) {
    std::string piece;
    for (int i = 0; i < 8; ++i) piece += "\x02\x82";
    piece += text_of(object_bytes(tsc << 8 | 0x19));
    piece += "\x02\x23" + std::string(mark, '\xfe');
    FakeKernel::write_trace(group(kPt, 0).main(), piece);
  }

  void select() {
    request();
    ASSERT_TRUE(copied());
    input_.job = all_jobs().back()->order.data;
    input_.trace = input_.rest = all_jobs().back()->trace;
    PrivacyGuard guard{input_.privacy, input_.processes, input_.losses};
    Selector selector{input_, guard};
    HistoryBuilder builder{input_, selector, guard, 0};
    select_traces(builder);
    history = builder.finish();
    for (const v1::Loss& loss : history.losses) reasons.push_back(loss.reason());
    for (const auto& trace : history.file.traces) {
      for (const Bytes piece : trace.pieces)
        marks.push_back(std::count(piece.begin(), piece.end(), 0xfe) - count_in_time(piece));
    }
  }

  History history;
  std::vector<std::string> reasons;
  std::vector<std::ptrdiff_t> marks;  // Zero for an overflow packet.

 private:
  static std::ptrdiff_t count_in_time(Bytes piece) {
    return std::count(piece.begin(), piece.begin() + std::min(std::ssize(piece), 24L), 0xfe);
  }

  SnapshotInput input_;
};

TEST_F(Selecting, PiecesWithTheTimesOfAGuestAreAMarkedGap) {
  write_piece(clock.now(), 1);
  write_piece(12345, 2);
  write_piece(clock.now(), 3);
  write_piece(clock.now() + 1'000'000'000'000, 4);
  write_piece(clock.now(), 5);
  select();
  EXPECT_THAT(marks, ElementsAre(1, 0, 3, 0, 5));
  ASSERT_THAT(reasons, ElementsAre("guest"));
  EXPECT_EQ(history.losses[0].count(), 2U);
}

TEST_F(Selecting, TraceThatOutlastsItsSwitchesIsLeftOutWithALoss) {
  configure("[pt]\nbuffer_per_cpu = '64K'\n[scheduler]\nenabled = false");
  for (const JobPtr& job : all_jobs()) jobs.finish(job, fail(ECANCELED, "not wanted"));
  write_piece(clock.now(), 1);
  write_piece(clock.now(), 2);
  for (int turn = 0; turn < 2000; ++turn) switch_to(0, 8 + turn % 2);
  write_piece(clock.now(), 3);
  write_piece(clock.now(), 4);
  select();
  EXPECT_THAT(marks, ElementsAre(3, 4));
  EXPECT_THAT(reasons, ElementsAre("lost_records"));
}

TEST_F(Selecting, AThreadThatCameDuringAStopGetsTheTraceAfterIt) {
  configure("[scheduler]\nenabled = false");
  for (const JobPtr& job : all_jobs()) jobs.finish(job, fail(ECANCELED, "not wanted"));
  write_piece(clock.now(), 1);
  Holds holds = brake.stop({});
  switch_to(0, 8);
  holds.clear();
  const std::uint64_t resumed = clock.now();
  write_piece(resumed, 2);
  switch_to(0, 7);
  select();
  std::int32_t owner = 0;
  for (const TimedRecord& record : history.file.records) {
    if (record.time_ns <= resumed) owner = switch_in(record.bytes).to.pid;
  }
  EXPECT_EQ(owner, 8);
  EXPECT_THAT(reasons, Contains("snapshot"));
}

}  // namespace
}  // namespace itrace
