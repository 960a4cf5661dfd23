#include "daemon/trigger/rate.h"

#include <algorithm>

#include "lib/base/cgroup.h"
#include "lib/base/text.h"

namespace itrace {
namespace {

constexpr std::size_t kMaxKeys = 4096;

// A scope is always made for the occasion. So are "run-u7.service" and the instances that a socket
// starts for each connection, "sshd@3-10.0.0.1:22-10.0.0.2:5000.service".
std::string lasting_name(const std::string& unit) {
  if (!unit.ends_with(".service") || unit.starts_with("run-")) return {};
  const auto at = unit.find('@');
  const auto serial_end = unit.find_first_not_of("0123456789", at + 1);
  const bool per_connection =
      at != std::string::npos && serial_end > at + 1 && unit[serial_end] == '-';
  return per_connection ? unit.substr(0, at + 1) + ".service" : unit;
}

}  // namespace

std::string service_of(const Subject& subject) {
  const CgroupNames names = cgroup_names(subject.cgroup);
  std::string place =
      lasting_name(names.inner_units.empty() ? names.unit : names.inner_units.back());
  if (!names.pod_uid.empty()) {
    place = "pod " + names.pod_uid;
  } else if (!names.container_id.empty()) {
    // LXC and nspawn give names that last; the others give a fresh hex id.
    place = from_hex(names.container_id) ? "container" : "container " + names.container_id;
  }
  // Users choose the names in their own sessions and managers, so those never stand for another's.
  const bool is_system = !place.empty() && !subject.cgroup.starts_with("/user.slice/");
  if (!is_system && subject.uid.value_or(0) != 0)
    place = "uid " + std::to_string(*subject.uid) + (place.empty() ? "" : " " + place);
  const std::string& program = subject.exe.empty() ? subject.comm : subject.exe;
  return valid_utf8(place.empty() ? program : place + ": " + program);
}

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
