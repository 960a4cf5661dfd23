// The sentences below a report's headline, most of which explain a stall.
#pragma once

#include <string>
#include <vector>

#include "itrace/v1/report.pb.h"

namespace itrace::analysis {

// The diagnosis; a sentence for each deadlock, or else for the critical path; and the time spent.
std::vector<std::string> explanation_of(const v1::Report& report);

// "650 ms (3 times)"
std::string times(const v1::Report::Link& link);
// "holder 4211", or "process 4200" where the thread is not known.
std::string awaited(const v1::Report::Thread& thread);

}  // namespace itrace::analysis
