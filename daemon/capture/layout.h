// Which events each CPU should have, given the configuration and the machine.
#pragma once

#include <map>
#include <optional>

#include "daemon/capture/group.h"
#include "daemon/capture/machine.h"
#include "daemon/capture/pt_pmu.h"
#include "daemon/config/config.h"

namespace itrace {

// What the kernel offers. It does not change while the daemon runs, but for a PMU that appears.
struct Abilities {
  Result<PtPmu> pt;
  Tracepoints tracepoints;
  bool cgroup_ids = false;  // Samples can name their cgroup.

  static Abilities discover(bool clock_follows_tsc);
};

struct Layout {
  struct Part {
    GroupSpec spec;
    std::vector<int> cpus;  // Online or not.
    std::string note;       // How it falls short of the configuration.
  };

  std::map<GroupKind, Part> parts;
  std::uint64_t memory_limit = 0;
};

const SourceConfig& source_config(const Config& config, GroupKind kind);

// `handled_signals` is whether a trigger wants signals that a program handles itself. Sizes depend
// on the CPUs that are present, so that taking one offline resizes nothing.
Result<Layout> make_layout(const Config& config, bool handled_signals, const Abilities& abilities,
                           const Cpus& cpus, std::uint64_t memory);

// An event whose every hit wakes the daemon with the thread's registers and stack.
EventSpec notice_spec(std::uint32_t type, std::uint64_t config, std::uint64_t ring_bytes,
                      bool cgroup_ids);

}  // namespace itrace
