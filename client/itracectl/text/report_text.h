// Reports as pages of text.
#pragma once

#include "client/itracectl/text/page.h"
#include "itrace/v1/report.pb.h"

namespace itrace::ctl::show {

// Unless `full` is set, a crash is made to fit on the screen.
Page report_page(const v1::Report& whole, const Screen& screen, bool full);
Page summary_page(const v1::Summary& summary, const Screen& screen, bool full);

}  // namespace itrace::ctl::show
