#include "lib/pt/call_stack.h"

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <array>

namespace itrace::decode {
namespace {

using Kind = Step::Kind;
using Role = Routine::Role;

// Each routine has 100 addresses, and each call is 5 bytes long.
constexpr std::uint64_t kMain = 100, kF = 200, kG = 300, kStub = 400, kSetjmp = 500, kLongjmp = 600,
                        kSwap = 700, kUnnamed = 800, kUnknown = 900;

// Writes "f(" for a call and ")f" for its end. A frame without its call has a question mark.
class Transcript final : public FlowSink {
 public:
  void enter(const FrameEvent& event) override {
    text_ += event.routine->name + (event.called ? "( " : "?( ");
    open_.push_back(event.routine);
  }
  void leave(const FrameEvent& event) override {
    text_ += ")" + event.routine->name + (event.called ? " " : "? ");
    nests_ = nests_ && (open_.empty() ? !event.called : open_.back() == event.routine);
    if (!open_.empty()) open_.pop_back();
  }

  Transcript& step(Kind kind, std::uint64_t from, std::uint64_t to) {
    const Routine* routine = &routines_.at(to / 100);
    const bool entry = to % 100 == 0 && routine->role != Role::kUnknown;
    stack_.apply({0, from, to, routine, 0, kind, 5, entry}, ++time_);
    return *this;
  }
  Transcript& begin(std::uint64_t to) { return step(Kind::kBegin, 0, to); }
  Transcript& stop(std::uint64_t resume) { return step(Kind::kEnd, 0, resume); }
  Transcript& lose() { return step(Kind::kGap, 0, 0); }
  Transcript& call(std::uint64_t from, std::uint64_t to) { return step(Kind::kCall, from, to); }
  Transcript& ret(std::uint64_t to) { return step(Kind::kReturn, 0, to); }
  Transcript& jump(std::uint64_t to) { return step(Kind::kIndirectJump, 0, to); }

  std::string finish() {
    stack_.finish();
    return nests_ && open_.empty() ? text_.substr(0, text_.size() - 1) : "does not nest: " + text_;
  }

 private:
  const std::array<Routine, 10> routines_{{{"null", nullptr, Role::kUnknown},
                                           {"main"},
                                           {"f"},
                                           {"g"},
                                           {"g@plt", nullptr, Role::kStub},
                                           {"setjmp", nullptr, Role::kSetjmp},
                                           {"longjmp", nullptr, Role::kUnwinds},
                                           {"swap", nullptr, Role::kSwitchesContext},
                                           {"unnamed", nullptr, Role::kUnnamed},
                                           {"unknown", nullptr, Role::kUnknown}}};
  Process process_;
  Thread thread_{.process = &process_, .names = {}};
  CallStack stack_{thread_, *this};
  Time time_ = 0;
  std::string text_;
  std::vector<const Routine*> open_;
  bool nests_ = true;
};

TEST(CallStack, FramesOlderThanTheTraceAreOnlyLeft) {
  EXPECT_EQ(
      Transcript{}.begin(kG + 9).ret(kF + 9).call(kF + 10, kG).ret(kF + 15).ret(kMain + 9).finish(),
      ")g? g( )g )f? )main?");
}

TEST(CallStack, ATailCallTakesItsCallersPlace) {
  EXPECT_EQ(Transcript{}.begin(kMain).call(kMain + 1, kF).jump(kG).ret(kMain + 6).finish(),
            "f( )f g( )g )main?");
  EXPECT_EQ(Transcript{}.begin(kF + 1).jump(kG).ret(kMain + 6).finish(), ")f? g( )g )main?");
}

TEST(CallStack, AStubIsNamedOnlyWhereItsTargetIsNot) {
  EXPECT_EQ(Transcript{}.begin(kMain).call(kMain + 1, kStub).jump(kG).ret(kMain + 6).finish(),
            "g( )g )main?");
  EXPECT_EQ(Transcript{}.begin(kMain).call(kMain + 1, kStub).jump(kUnknown).ret(kMain + 6).finish(),
            "g@plt( )g@plt )main?");
}

TEST(CallStack, AColdPartWithoutASymbolIsNoCall) {
  Transcript trace;
  trace.begin(kMain).call(kMain + 1, kF).step(Kind::kConditionalJump, kF + 1, kUnnamed);
  EXPECT_EQ(trace.step(Kind::kJump, kUnnamed + 1, kF + 9).ret(kMain + 6).finish(), "f( )f )main?");
}

TEST(CallStack, ARetpolineIsAJump) {
  Transcript trace;
  trace.begin(kMain).call(kMain + 1, kF).call(kF, kF + 12).ret(kG).ret(kMain + 6);
  EXPECT_EQ(trace.finish(), "f( )f g( )g )main?");
}

TEST(CallStack, LongjmpGoesToTheLevelThatCalledSetjmp) {
  Transcript trace;
  trace.begin(kMain).call(kMain + 1, kF).call(kF + 1, kSetjmp).ret(kF + 6).call(kF + 10, kF);
  trace.call(kF + 20, kLongjmp).jump(kF + 6).call(kF + 30, kG);
  EXPECT_EQ(trace.finish(), "f( setjmp( )setjmp f( longjmp( )longjmp )f g( )g )f )main?");
}

TEST(CallStack, LongjmpMayLeaveEverythingThatWasSeen) {
  EXPECT_EQ(Transcript{}.begin(kF + 1).call(kF + 2, kLongjmp).jump(kMain + 9).finish(),
            "longjmp( )longjmp )f? )main?");
}

TEST(CallStack, ASignalHandlerStandsOnWhatItInterrupted) {
  Transcript trace;
  trace.begin(kMain).call(kMain + 1, kF).stop(kF + 9).begin(kG).ret(kUnknown).stop(kUnknown + 9);
  EXPECT_EQ(trace.begin(kF + 9).ret(kMain + 6).finish(), "f( g( )g )f )main?");
}

TEST(CallStack, AResumedCoroutineIsNotCalledAgain) {
  Transcript trace;
  trace.begin(kMain).call(kMain + 1, kSwap).ret(kF).call(kF + 1, kSwap).ret(kMain + 6);
  trace.call(kMain + 1, kSwap).ret(kF + 6).call(kF + 10, kG);
  EXPECT_EQ(trace.finish(), "swap( f( swap( )swap )f )swap swap( f?( g( )g )f? )swap )main?");
}

TEST(CallStack, AGapKeepsTheOuterFrames) {
  Transcript left;
  left.begin(kMain).call(kMain + 1, kF).call(kF + 1, kG).lose().begin(kF + 9).ret(kMain + 6);
  EXPECT_EQ(left.finish(), "f( g( )g )f )main?");
  Transcript entered;
  entered.begin(kMain).call(kMain + 1, kF).lose().begin(kG + 9).ret(kF + 9).ret(kMain + 6);
  EXPECT_EQ(entered.finish(), "f( g?( )g? )f )main?");
}

TEST(CallStack, AnyStepsGiveFramesThatNest) {
  EXPECT_TRUE(rc::check([](const std::vector<std::array<std::uint8_t, 4>>& choices) {
    Transcript trace;
    trace.begin(kMain);
    for (const auto& choice : choices) {
      const auto kind = static_cast<Kind>(choice[0] % 9);
      const std::uint64_t to = choice[2] % 10U * 100 + choice[3] % 3U * 5;
      trace.step(kind, choice[1] % 10U * 100, to);
      if (kind == Kind::kEnd || kind == Kind::kGap) trace.begin(choice[1] % 10U * 100 + to % 100);
    }
    RC_ASSERT(!trace.finish().starts_with("does not nest"));
  }));
}

}  // namespace
}  // namespace itrace::decode
