// Puts what is known of a wait into a report, but for its stack.
#pragma once

#include <string>

#include "itrace/v1/report.pb.h"
#include "lib/analysis/wait.h"

namespace itrace::analysis {

// Of a 64-bit program. Empty if the number is unknown.
std::string system_call_name(int number);

void describe_state(const decode::Recording& recording, const Wait& wait,
                    v1::Report::Activity& out);

}  // namespace itrace::analysis
