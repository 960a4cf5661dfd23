// What the kernel offers. It does not change while the daemon runs, but for a PMU that appears.
#pragma once

#include <functional>
#include "lib/probe/machine.h"
#include "lib/probe/pt_pmu.h"

namespace itrace {

struct Abilities {
  Result<PtPmu> pt;
  Tracepoints tracepoints;
  bool cgroup_ids = false;   // Samples can name their cgroup.
  bool lost_counts = false;  // An event can be asked how many records it has lost.
  bool bpf_notices = false;  // Set by whoever has loaded the BPF program that reports crashes.

  // Likewise for those that record switches, and the stacks of waits.
  std::function<void(int cpu)>
      write_open_batch{};  // NOLINT(readability-redundant-member-init): optional.
  Result<> bpf_waits{fail(ENOTSUP, "it needs BPF")};
  Result<> bpf_runtimes{fail(ENOTSUP, "it needs BPF")};

  static Abilities discover(bool clock_follows_tsc);
};

}  // namespace itrace
