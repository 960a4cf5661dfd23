// The uprobes of a function trigger. They are not given to the keeper: a probe slows the function
// down and keeps its file system mounted, so it must not outlive the daemon that listens to it.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "daemon/config/config.h"
#include "lib/perf/event.h"

namespace itrace {

struct Probes {
  // For each CPU, an event for each offset. The first has the ring.
  std::vector<std::vector<PerfEvent>> by_cpu;
};

// Changes when the file is replaced or rewritten.
using BinaryVersion = std::array<std::int64_t, 5>;

struct ProbeSetup {
  std::vector<int> cpus;
  bool cgroup_ids = false;
  int program = -1;  // A BPF program to run at each hit, if not negative.
};

struct Attachment {
  std::optional<BinaryVersion> version;  // Null if the binary cannot be opened.
  Result<std::shared_ptr<Probes>> probes;
};

// Both open a foreign file, and may wait for another process, so they never run on the loop. Nor
// does the destruction of probes: the kernel takes a while to remove one.
//
// `offsets_fit` is the version that the trigger's offsets were given for, once that is known. In
// any other they might split an instruction, and so break the program.
Attachment attach_probes(const TriggerConfig& trigger,
                         const std::optional<BinaryVersion>& offsets_fit, const ProbeSetup& setup);
std::optional<BinaryVersion> binary_version(const std::string& path);

}  // namespace itrace
