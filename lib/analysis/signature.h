// Sums a crash up, so that the crashes of one bug can be told from those of another.
#pragma once

#include "itrace/v1/report.pb.h"

namespace itrace::analysis {

// From a report that has the crash's stack, if there is one.
v1::Analysis analyse_crash(const v1::Report& report);

}  // namespace itrace::analysis
