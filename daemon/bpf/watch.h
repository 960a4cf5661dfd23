// The programs of watch.bpf.c. Loop thread only.
#pragma once

#include "daemon/bpf/programs.h"

namespace itrace {

// Its rings are "dump_rings", "handled_rings" and those of notices.bpf.h.
class BpfWatch : public BpfPrograms {
 public:
  static Result<BpfWatch> open(std::uint64_t first_key, const Descriptors& held);

  // Has every process reported anew, since a ring may have been closed with reports in it.
  void forget() const;
  // The program for PERF_EVENT_IOC_SET_BPF on a uprobe.
  int probe_program() const { return fd("at_probe"); }
};

}  // namespace itrace
