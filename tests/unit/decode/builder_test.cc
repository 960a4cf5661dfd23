#include "lib/recording/readers/builder.h"

#include <fmt/format.h>
#include <gtest/gtest.h>

namespace itrace::decode {
namespace {

class MissingSwitch : public testing::Test {
 protected:
  static constexpr Time kPeriod = 10;

  void change(Time time, std::int32_t from, std::int32_t to) {
    builder_.switched(
        {.time = time, .cpu = 0, .task = {from, from}, .out = true, .other = TaskId{to, to}});
  }

  void sample(std::int32_t tid, Time from, Time to) {
    for (Time time = from; time <= to; time += kPeriod) {
      Sample& added = recording_.samples.emplace_back();
      added.time = time;
      added.thread = &builder_.thread({tid, tid});
      added.event = &clock_;
      added.period = kPeriod;
      added.cpu = 0;
      builder_.sampled(added);
    }
  }

  // A bracket stands for a recorded switch.
  std::string runs() {
    builder_.finish();
    std::string text;
    for (const decode::Run& run : recording_.runs) {
      if (run.start == run.end) continue;
      text += fmt::format("{}:{}{}-{}{} ", run.thread->tid, run.switched_in ? "[" : "", run.start,
                          run.end, run.switched_out ? "]" : "");
    }
    return text;
  }

 private:
  const EventType clock_{.name = "cpu-clock", .profile = true, .clock = true};
  Recording recording_;
  RecordingBuilder builder_{recording_};
};

TEST_F(MissingSwitch, SamplesGiveBothThreadsTheirTime) {
  change(100, 1, 2);
  sample(2, 110, 150);
  sample(3, 160, 590);
  change(600, 3, 1);
  EXPECT_EQ(runs(), "2:[100-150 3:160-600] ");
}

TEST_F(MissingSwitch, NothingIsClaimedOverALongSilence) {
  change(100, 1, 2);
  sample(3, 110, 150);
  sample(3, 400, 450);
  change(460, 3, 2);
  sample(3, 470, 500);
  change(900, 3, 1);
  EXPECT_EQ(runs(), "3:400-460] ");
}

TEST_F(MissingSwitch, AThreadThatStillRunsIsFound) {
  change(100, 1, 2);
  sample(3, 110, 600);
  EXPECT_EQ(runs(), "3:110-600 ");
}

TEST_F(MissingSwitch, SamplesJustAfterTheLastSwitchProveNone) {
  change(100, 1, 2);
  sample(3, 200, 220);
  EXPECT_EQ(runs(), "2:[100-220 ");
}

}  // namespace
}  // namespace itrace::decode
