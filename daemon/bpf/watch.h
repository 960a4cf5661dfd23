// Loads watch.bpf.c, and gives it its rings. Loop thread only.
#pragma once

#include <cstdint>
#include <map>
#include <memory>

#include "lib/base/fd.h"

struct bpf_object;

namespace itrace {

class BpfWatch {
 public:
  // Needs BTF, and CAP_BPF with CAP_PERFMON. It reports nothing on a CPU that has no ring.
  static Result<BpfWatch> open();

  enum class Output { kDumps, kNotices, kHandledSignals };
  // `events` are PERF_COUNT_SW_BPF_OUTPUT events, by CPU. It lets go of all earlier ones.
  Result<> connect(Output output, const std::map<int, int>& events) const;
  // Has every process reported anew, since a ring may have been closed with reports in it.
  void forget() const;
  // The program for PERF_EVENT_IOC_SET_BPF on a uprobe.
  int probe_program() const;
  // By the kernel's id. The watch runs for as long as anybody holds these.
  const std::map<std::uint32_t, UniqueFd>& links() const { return links_; }

 private:
  int program(const char* name) const;

  std::shared_ptr<bpf_object> object_;
  std::map<std::uint32_t, UniqueFd> links_;
};

}  // namespace itrace
