#include "daemon/api/service/limits.h"

#include <fmt/core.h>

#include <algorithm>

namespace itrace::api {

double RateLimiter::tokens(const Bucket& bucket, Clock::time_point now) const {
  const double seconds = std::chrono::duration<double>{now - bucket.at}.count();
  return std::min(burst_, bucket.tokens + seconds * per_second_);
}

bool RateLimiter::allow(const std::string& key, Clock::time_point now) {
  const std::lock_guard lock{mutex_};
  if (buckets_.size() >= kMaxKeys && !buckets_.contains(key)) {
    std::erase_if(buckets_, [&](const auto& entry) { return tokens(entry.second, now) >= burst_; });
    if (buckets_.size() >= kMaxKeys) return false;
  }
  Bucket& bucket = buckets_.try_emplace(key, Bucket{burst_, now}).first->second;
  bucket = {tokens(bucket, now), now};
  if (bucket.tokens < 1) return false;
  bucket.tokens -= 1;
  return true;
}

struct Quota::Counts {
  std::mutex mutex;
  std::map<std::string, std::size_t> each;
  std::size_t total = 0;
};

Quota::Quota(std::string things, Share share)
    : things_(std::move(things)), share_(share), counts_(std::make_shared<Counts>()) {}

Result<Quota::Slot> Quota::take(const std::string& identity) {
  const std::lock_guard lock{counts_->mutex};
  if (counts_->total >= share_.total) {
    return fail(EAGAIN, fmt::format("the daemon is at its limit of {} {}", share_.total, things_),
                "try again shortly");
  }
  std::size_t& count = counts_->each[identity];
  if (count >= share_.each) {
    return fail(EAGAIN, fmt::format("{} is at its limit of {} {}", identity, share_.each, things_),
                "wait for one to end");
  }
  ++count;
  ++counts_->total;
  return Slot{counts_.get(), [counts = counts_, identity](void* /*unused*/) {
                const std::lock_guard release_lock{counts->mutex};
                --counts->total;
                if (--counts->each[identity] == 0) counts->each.erase(identity);
              }};
}

}  // namespace itrace::api
