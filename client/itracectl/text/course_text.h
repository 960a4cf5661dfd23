// Draws load and waits over a long span.
#pragma once

#include "client/itracectl/text/page.h"
#include "itrace/v1/report.pb.h"

namespace itrace::ctl::show {

void write_course(const v1::Report& report, Page& page);

}  // namespace itrace::ctl::show
