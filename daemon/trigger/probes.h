// The uprobes of a function trigger. They are not given to the keeper: a probe slows the function
// down and keeps its file system mounted, so it must not outlive the daemon that listens to it.
#pragma once

#include <vector>

#include "daemon/capture/event.h"
#include "daemon/config/config.h"

namespace itrace {

struct Probes {
  // For each CPU, an event for each offset. The first has the ring.
  std::vector<std::vector<PerfEvent>> by_cpu;
};

// Opens a foreign file, and may wait for another process, so it never runs on the loop. Nor does
// the destruction of the result: the kernel takes a while to remove a probe.
Result<Probes> attach_probes(const TriggerConfig& trigger, const std::vector<int>& cpus,
                             bool cgroup_ids);

}  // namespace itrace
