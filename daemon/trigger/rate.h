// Rate limits, for each service apart.
#pragma once

#include <deque>
#include <map>
#include <string>

#include "daemon/config/config.h"

namespace itrace {

// Names the service that a process belongs to, in a way that outlasts its restarts: container ids
// and the serial numbers of sessions and transient units are left out. The program is part of the
// name, so that one crash loop does not silence the rest of a session or container.
std::string service_of(const Subject& subject);

// Remembers 4096 keys, and then forgets the one that has been quiet longest.
class RateLimiter {
 public:
  bool has_room(const std::string& key, const Rate& rate, std::uint64_t now_ns) const;
  void use(const std::string& key, const Rate& rate, std::uint64_t now_ns);

 private:
  std::map<std::string, std::deque<std::uint64_t>> uses_;  // The latest `rate.count` times.
};

}  // namespace itrace
