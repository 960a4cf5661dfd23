// The parts of the API that depend on a clock or on a client that never reads.
#include <gtest/gtest.h>

#include "client/itracectl/commands/since.h"
#include "daemon/api/service/limits.h"
#include "daemon/api/service/watchers.h"
#include "itrace/v1/recorder.pb.h"

namespace itrace::api {
namespace {

using namespace std::chrono_literals;

int count_allowed(RateLimiter& rate, const std::string& key, Clock::time_point now) {
  int count = 0;
  while (rate.allow(key, now)) ++count;
  return count;
}

TEST(RateLimiter, RefillsUpToTheBurstForEachKeyApart) {
  RateLimiter rate{10, 20};
  const Clock::time_point start;
  EXPECT_EQ(count_allowed(rate, "a", start), 20);
  EXPECT_EQ(count_allowed(rate, "b", start), 20);
  EXPECT_EQ(count_allowed(rate, "a", start + 500ms), 5);
  EXPECT_EQ(count_allowed(rate, "a", start + 24h), 20);
}

TEST(RateLimiter, ForgetsOnlyKeysThatHaveRested) {
  RateLimiter rate{1, 1};
  const Clock::time_point start;
  for (std::size_t key = 0; key < RateLimiter::kMaxKeys; ++key) {
    ASSERT_TRUE(rate.allow(std::to_string(key), start));
  }
  EXPECT_FALSE(rate.allow("new", start));
  EXPECT_FALSE(rate.allow("0", start));
  EXPECT_TRUE(rate.allow("new", start + 1s));
}

TEST(Quota, LimitsEachIdentityAndTheTotal) {
  Quota quota{"things", {.each = 1, .total = 2}};
  auto first = quota.take("a");
  EXPECT_EQ(quota.take("a").error().message, "a is at its limit of 1 things");
  const auto second = quota.take("b");
  EXPECT_EQ(quota.take("c").error().message, "the daemon is at its limit of 2 things");
  first->reset();
  EXPECT_TRUE(quota.take("a"));
}

TEST(Watchers, OneThatFallsBehindIsToldWhatItLost) {
  Watchers watchers;
  const auto stream = watchers.add("slow").value();
  for (std::size_t number = 0; number < kMaxQueuedEvents + 3; ++number) {
    v1::Event event;
    event.set_message(std::to_string(number));
    watchers.publish(event);
  }
  std::vector<std::string> messages;
  for (std::size_t asked = 0; asked == messages.size(); ++asked) {
    stream->next([&](const auto& event) { messages.push_back(event.value()->message()); });
  }
  ASSERT_EQ(messages.size(), kMaxQueuedEvents + 1);
  EXPECT_EQ(messages[0], "3 events were dropped, since this watcher fell behind");
  EXPECT_EQ(messages[1], "3");
}

TEST(Since, ReadsTimesAsCoredumpctlDoes) {
  ::setenv("TZ", "CET-1", 1);  // NOLINT(concurrency-mt-unsafe): one thread.
  ::tzset();
  constexpr std::int64_t kNow = 1769869530;  // 2026-01-31 14:25:30 UTC
  constexpr std::int64_t kMidnight = 1769814000;
  const std::map<std::string, std::int64_t> times{
      {"now", kNow},
      {"@1769869530", kNow},
      {"2026-01-31 15:25:30", kNow},
      {"Sat 2026-01-31 15:25:30 CET", kNow},
      {"2026-01-31T14:25:30.5Z", kNow},
      {"2026-01-31T09:25:30-05:00", kNow},
      {"2026-01-31 14:25 UTC", kNow - 30},
      {"15:25", kNow - 30},
      {"2026-01-31", kMidnight},
      {"today", kMidnight},
      {"yesterday", kMidnight - 86400},
      {"-2h", kNow - 7200},
      {"1h 30min ago", kNow - 5400},
  };
  for (const auto& [text, time] : times) {
    EXPECT_EQ(ctl::parse_since(text, kNow).value_or(-1), time) << text;
  }
  for (const char* text : {"", "@", "soon", "2026-13-01", "25:00", "2026-01-31 15:25 Mars"}) {
    EXPECT_FALSE(ctl::parse_since(text, kNow)) << text;
  }
}

}  // namespace
}  // namespace itrace::api
