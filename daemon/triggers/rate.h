// Rate limits, for each service apart.
#pragma once

#include <deque>
#include <map>
#include <string>

#include "daemon/config/config.h"

namespace itrace {

// Remembers 4096 keys, and then forgets the one that has been quiet longest.
class RateLimiter {
 public:
  bool has_room(const std::string& key, const Rate& rate, std::uint64_t now_ns) const;
  void use(const std::string& key, const Rate& rate, std::uint64_t now_ns);

 private:
  std::map<std::string, std::deque<std::uint64_t>> uses_;  // The latest `rate.count` times.
};

}  // namespace itrace
