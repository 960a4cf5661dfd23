// The parts of a report that explain a stall.
#pragma once

#include "client/itracectl/text/page.h"
#include "itrace/v1/report.pb.h"

namespace itrace::ctl::show {

// Deadlocks and the critical path, link by link.
void write_stall(const v1::Report& report, Page& page);
void write_thread_groups(const v1::Report& report, Page& page);

}  // namespace itrace::ctl::show
