// Works out what happened in a recording. The text and the JSON of `show` both come from here.
#pragma once

#include <cstdint>
#include <functional>

#include "itrace/v1/report.pb.h"
#include "lib/recording/filter.h"
#include "lib/recording/recording.h"

namespace itrace::analysis {

using ProgressReport = std::function<void(std::uint64_t done, std::uint64_t total)>;

struct ReportOptions {
  // Longer lists, and the inside of the C and C++ runtime.
  bool full = false;
  // Zero means every core.
  unsigned jobs = 0;
  ProgressReport progress;
  // Of a crash: nothing but its stack and diagnosis, and no trace is decoded.
  bool stack_only = false;
  // The diagnosis quotes no message, value, instruction or data file's name.
  bool discreet = false;
};

// Decodes only the ends of the traces that it needs.
v1::Report make_report(const decode::Recording& recording, const decode::Filter& filter,
                       const ReportOptions& options);

// Decodes all that the filter leaves.
v1::Summary make_summary(const decode::Recording& recording, const decode::Filter& filter,
                         const ReportOptions& options);

}  // namespace itrace::analysis
