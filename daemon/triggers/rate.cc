#include "daemon/triggers/rate.h"

#include <algorithm>

namespace itrace {
namespace {

constexpr std::size_t kMaxKeys = 4096;

}  // namespace

bool RateLimiter::has_room(const std::string& key, const Rate& rate, std::uint64_t now_ns) const {
  const auto found = uses_.find(key);
  if (found == uses_.end() || found->second.size() < rate.count) return rate.count != 0;
  return now_ns >= found->second.front() + static_cast<std::uint64_t>(rate.period.count());
}

void RateLimiter::use(const std::string& key, const Rate& rate, std::uint64_t now_ns) {
  if (uses_.size() >= kMaxKeys && !uses_.contains(key)) {
    uses_.erase(std::min_element(uses_.begin(), uses_.end(), [](const auto& a, const auto& b) {
      return a.second.back() < b.second.back();
    }));
  }
  std::deque<std::uint64_t>& times = uses_[key];
  times.push_back(now_ns);
  const auto period = static_cast<std::uint64_t>(rate.period.count());
  while (times.size() > 1 && (times.size() > rate.count || times.front() + period <= now_ns))
    times.pop_front();
}

}  // namespace itrace
