// What rates and shares of the store are counted by.
#pragma once

#include "lib/base/match.h"

namespace itrace {

struct Service {
  std::string name;
  std::uint32_t user = 0;  // Who can have made it up. Zero if only root can.

  bool operator==(const Service&) const = default;
};

// Names the service that a process belongs to, in a way that outlasts its restarts: container ids,
// the endings of pods' names and the serial numbers of sessions and transient units are left out.
// The program is part of the name, so that one crash loop does not silence the rest of a session or
// container.
Service service_of(const Subject& subject);

}  // namespace itrace
