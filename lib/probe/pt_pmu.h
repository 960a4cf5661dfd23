// What the Intel PT driver offers on this machine, as its sysfs files say.
#pragma once

#include <string>
#include <vector>

#include "lib/perf/event.h"

namespace itrace {

inline constexpr const char* kPtFolder = "/sys/bus/event_source/devices/intel_pt";

class PtPmu {
 public:
  // ENOENT, with the likely reason, where there is no PT.
  static Result<PtPmu> discover(const std::string& dir = kPtFolder);

  // User-space branches, with the timing packets that the CPU has.
  perf_event_attr attr(bool cycle_accurate) const;
  bool has_cycle_timing() const { return cycle_config_ != 0; }

  // The words of PERF_RECORD_AUXTRACE_INFO, for per-CPU snapshots with CPU-wide switch records.
  std::vector<std::uint64_t> auxtrace_info(const TimeConversion& time) const;

 private:
  std::uint32_t type_ = 0;
  std::uint64_t config_ = 0;
  std::uint64_t cycle_config_ = 0;
  bool host_only_ = false;
  std::vector<std::uint64_t> info_;
};

}  // namespace itrace
