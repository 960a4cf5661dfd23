#include <gtest/gtest.h>

#include <array>
#include <map>

#include "itrace/v1/snapshot.pb.h"
#include "lib/analysis/call_tree.h"
#include "lib/analysis/cut_off.h"
#include "lib/analysis/schedule.h"
#include "lib/arch/x86/instruction.h"
#include "lib/base/text.h"

namespace itrace::analysis {
namespace {

using Cause = decode::FrameEvent::Cause;

// In a script, "f" calls f, "-f" returns from it, ">f" jumps to it, and "." ends an open frame.
// Each word takes 1 ns, and "~" takes 100. Names that start with "c_" are libc's.
std::string lines(std::string_view script, Focus focus, std::size_t count) {
  const decode::CodeFile libc{0, "/lib/libc.so.6", "", {}};
  const decode::CodeFile linker{1, "/lib/ld-linux-x86-64.so.2", "", {}};
  std::map<std::string, decode::Routine> routines;
  CallTree tree{false};
  decode::FrameEvent event;
  for (const std::string_view word : split(script, ' ')) {
    event.time += word == "~" ? 100 : 1;
    if (word == "~") continue;
    const std::string name{word.substr(std::min(word.find_first_not_of("->."), word.size()))};
    routines[name].name = name;
    if (name.starts_with("c_")) routines[name].file = &libc;
    if (name == "resolve") routines[name].file = &linker;
    event.routine = &routines[name];
    event.cause = word[0] == '>' ? Cause::kTailCall : word[0] == '.' ? Cause::kEnd : Cause::kCall;
    if (word[0] == '-' || word[0] == '.' || word[0] == '>') tree.leave(event);
    if (word[0] != '-' && word[0] != '.') tree.enter(event);
  }
  std::string text;
  for (const CallTree::Line& line : tree.choose(focus, count, 0)) {
    text += std::string(line.depth, '|') + line.node->routine->name;
    text += line.repeats > 1 ? "*" + std::to_string(line.repeats) + " " : " ";
  }
  return std::string{trim(text)};
}

std::string latest(std::string_view script, std::size_t count = 99) {
  return lines(script, Focus::kLatest, count);
}

TEST(CallTree, FramesOlderThanTheTraceBecomeCallers) {
  EXPECT_EQ(latest("a -a -old b . .main"), "main |old ||a |b");
}

TEST(CallTree, ATailCallIsAChildAndLazyBindingIsNothing) {
  EXPECT_EQ(latest("close >clear -clear resolve >f -f use . .main"), "main |close ||clear |f |use");
}

TEST(CallTree, TheRuntimeShowsOnlyItsCallbacks) {
  EXPECT_EQ(latest("c_qsort c_merge compare -compare c_copy -c_copy -c_merge -c_qsort .main"),
            "main |c_qsort ||compare");
}

TEST(CallTree, ALoopIsItsLastRound) {
  EXPECT_EQ(latest("clear -clear a -a b -b a -a b -b a -a b -b a . .main"),
            "main |clear |a*3 |b*3 |a");
  EXPECT_EQ(latest("a -a b -b b -b a -a b -b b -b b -b .main"), "main |a*2 |b*5");
}

TEST(CallTree, WithLittleRoomTheCallsNearestTheEndStay) {
  const std::string script = "a -a b -b handle c -c close clear -clear -close use . . .main";
  EXPECT_EQ(latest(script, 3), "handle |close |use");
  EXPECT_EQ(latest(script, 6), "main |b |handle ||c ||close ||use");
  EXPECT_EQ(latest(script, 7), "main |b |handle ||c ||close |||clear ||use");
}

TEST(CallTree, TheLongestCallsAreChosenWhereverTheyAre) {
  EXPECT_EQ(lines("load read ~ -read -load a -a load -load b -b .main", Focus::kLongest, 3),
            "main |load*2 ||read");
}

TEST(CutOff, TheTraceEndsAtTheEntryNearestTheTrigger) {
  const decode::Routine hit{"hit"};
  const auto play = [&](decode::FlowSink& sink) {
    for (const Time time : {10U, 20U, 30U}) {
      sink.enter({.routine = &hit, .time = time, .called = true, .to = 0x40});
      sink.leave({.routine = &hit, .time = time + 5, .called = true});
    }
  };
  EntryFinder finder{0x40, 18};
  play(finder);
  CallTree tree{false};
  CutOff cut{finder.found().value_or(0), tree};
  play(cut);
  const auto chosen = tree.choose(Focus::kLatest, 9, 0);
  ASSERT_EQ(chosen.size(), 2);
  EXPECT_TRUE(chosen[1].node->open());
  EXPECT_EQ(chosen[1].start, 20);
}

// Each register holds 0x1000 times its number in perf, plus 0x1000.
std::string operand_of(std::string_view hex) {
  const auto operand = x86::memory_operand(
      bytes_of(from_hex(hex).value_or("")),
      [](unsigned number) { return std::optional<std::uint64_t>{0x1000 * (number + 1)}; });
  return operand ? operand->text + " = " + std::to_string(operand->address) : "none";
}

// The bytes and the operands' texts are those of GNU as and objdump.
TEST(MemoryOperand, AgreesWithObjdump) {
  EXPECT_EQ(operand_of("8b00"), "(%rax) = 4096");
  EXPECT_EQ(operand_of("ff5010"), "0x10(%rax) = 4112");
  EXPECT_EQ(operand_of("4b8b44c8f8"), "-0x8(%r8,%r9,8) = 659448");
  EXPECT_EQ(operand_of("c704252a00000001000000"), "0x2a = 42");
  EXPECT_EQ(operand_of("f0480fb10f"), "(%rdi) = 24576");
  EXPECT_EQ(operand_of("c5fd740f"), "(%rdi) = 24576");
  EXPECT_EQ(operand_of("62f37d203f0700"), "(%rdi) = 24576");
}

TEST(MemoryOperand, ClaimsNothingThatIsUncertain) {
  for (const char* hex : {"", "8b", "89c3", "488d00", "f3a4", "648b00", "8b0500000000", "c3"}) {
    EXPECT_EQ(operand_of(hex), "none") << hex;
  }
}

TEST(Schedule, AWaitNeedsBothItsSwitchesAndARecordOfWhatLayBetween) {
  decode::Recording recording;
  const Thread& thread = recording.threads.emplace_back();
  recording.end = 1000;
  recording.runs = {{10, 20, &thread, 0, true, true, true},
                    {50, 60, &thread, 1, true, true, false},
                    {100, 110, &thread, 0, false, true, false},
                    {300, 310, &thread, 0, true, true, false}};
  recording.losses.push_back({"scheduler", "paused", "", -1, 120, 290, 0});
  std::string text;
  for (const Wait& wait : Schedule{recording}.waits(thread, {30, 900})) {
    text += std::to_string(wait.span.start) + "-" + std::to_string(wait.span.end) +
            (wait.ongoing ? "+" : " ");
  }
  EXPECT_EQ(text, "30-50 310-900+");
}

TEST(Schedule, AWakingEndsAWaitWhoseSwitchBackIsMissing) {
  decode::Recording recording;
  const Thread& thread = recording.threads.emplace_back();
  recording.threads_by_tid[thread.tid] = {&thread};
  recording.end = 1000;
  recording.runs = {{10, 20, &thread, 0, true, true, false},
                    {500, 510, &thread, 0, false, true, false},
                    {900, 1000, &thread, 0, false, false, false}};
  const auto manifest = std::make_shared<v1::Snapshot>();
  v1::Coverage& ring = *manifest->add_coverage();
  ring.set_source("scheduler");
  ring.set_start_ns(1);
  recording.manifest = manifest;
  const auto details = std::make_shared<Details>();
  Details::Wakings& wakings = *details->mutable_wakings();
  wakings.add_time_ns(400);
  wakings.add_tid(thread.tid);
  wakings.add_cause(Details::THREAD);
  wakings.add_waker_pid(7);
  wakings.add_waker_tid(7);
  wakings.add_place(0);
  recording.details = details;

  const auto waits = Schedule{recording}.waits(thread, {10, 1000});
  ASSERT_EQ(waits.size(), 1U);
  EXPECT_EQ(std::pair(waits[0].span.start, waits[0].span.end), std::pair(Time{20}, Time{400}));
  EXPECT_EQ(waits[0].waking.value_or(Waking{}).tid, 7);
}

// The switches end at 100 ms, with a thread that has been asleep since 20 ms.
class LateNote : public testing::Test {
 protected:
  static constexpr Time kMs = 1'000'000;

  LateNote() {
    recording_.threads_by_tid[thread_.tid] = {&thread_};
    recording_.end = 100 * kMs;
    recording_.runs = {{10 * kMs, 20 * kMs, &thread_, 0, true, true, false}};
    recording_.details = details_;
    note_.set_tid(thread_.tid);
    note_.set_start_ns(20 * kMs);
    note_.set_woken_ns(105 * kMs);
    note_.set_time_ns(110 * kMs);
    note_.set_waker_tid(7);
  }

  // Whether the note is taken for that wait's, and the waker that the wait then has.
  std::pair<bool, std::int32_t> outcome() const {
    const Schedule schedule{recording_};
    const Wait wait = schedule.waits(thread_, {0, recording_.end}).at(0);
    EXPECT_EQ(wait.state, Details::ASLEEP);
    EXPECT_EQ(wait.span.start, 20 * kMs);
    EXPECT_TRUE(wait.ongoing);
    return {&wait.facts() == &note_, wait.waking.value_or(Waking{}).tid};
  }

  decode::Recording recording_;
  const Thread& thread_ = recording_.threads.emplace_back();
  std::shared_ptr<Details> details_ = std::make_shared<Details>();
  Details::Wait& note_ = *details_->add_waits();
};

TEST_F(LateNote, GivesTheWaitItsStackAndWaker) { EXPECT_EQ(outcome(), std::pair(true, 7)); }

TEST_F(LateNote, OfAThreadThatHasYetToGetACpuGivesTheStack) {
  note_.set_ongoing(true);
  note_.set_state(Details::RUNNABLE);
  EXPECT_EQ(outcome(), std::pair(true, 0));
}

TEST_F(LateNote, OfATimeoutGivesNoCauseSinceTheWaitMayBeginAgain) {
  note_.set_cause(Details::TIMER);
  EXPECT_EQ(outcome(), std::pair(true, 0));
}

TEST_F(LateNote, OfTheNextWaitGivesNothing) {
  note_.set_start_ns(101 * kMs);
  EXPECT_EQ(outcome(), std::pair(false, 0));
}

TEST(Schedule, NothingIsClaimedOfAPauseInsideAWait) {
  decode::Recording recording;
  const Thread& thread = recording.threads.emplace_back();
  recording.end = 1000;
  recording.runs = {{10, 20, &thread, 0, true, true, false},
                    {900, 1000, &thread, 0, true, false, false}};
  recording.losses.push_back({"all", "paused", "", -1, 300, 500, 0});
  const Schedule schedule{recording};
  const auto waits = schedule.waits(thread, {10, 1000});
  ASSERT_EQ(waits.size(), 2U);
  EXPECT_FALSE(waits[0].began_earlier);
  EXPECT_TRUE(waits[1].began_earlier);
  const auto holes = schedule.holes(thread, {10, 1000});
  ASSERT_EQ(holes.size(), 1U);
  EXPECT_EQ(std::pair(holes[0].start, holes[0].end), std::pair(Time{300}, Time{500}));
  EXPECT_EQ(schedule.recorded_since(400), std::nullopt);
  EXPECT_EQ(schedule.recorded_since(600), Time{500});
}

}  // namespace
}  // namespace itrace::analysis
