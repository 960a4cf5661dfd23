// Reads the rings through which the kernel reports signals, OOM kills and function entries.
#pragma once

#include <vector>

#include "daemon/capture/event.h"
#include "daemon/capture/machine.h"
#include "daemon/trigger/incident.h"

namespace itrace {

struct Notices {
  std::vector<Incident> incidents;
  std::uint64_t lost = 0;
  std::uint64_t end = 0;  // The ring's tail once these are dealt with. Reading does not move it.
};

// `events` write into the first one's ring.
Notices read_notices(const std::vector<PerfEvent>& events, const Tracepoints& tracepoints);

}  // namespace itrace
