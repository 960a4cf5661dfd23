// Each part of a report as text. A part that is empty adds nothing to the page.
#pragma once

#include "client/itracectl/text/page.h"
#include "itrace/v1/report.pb.h"

namespace itrace::ctl::show {

struct Layout {
  std::size_t name_width = 60;
  // Every frame of the runtime, and addresses.
  bool full = false;
};

// `rows` limits the lines under a part's heading. `event` is "the crash" or the like.
void write_stack(const v1::Report& report, const std::string& event, const Layout& layout,
                 std::size_t rows, Page& page);
void write_handler(const v1::Report& report, const Layout& layout, Page& page);
void write_thread_stacks(const v1::Report& report, const Layout& layout, Page& page);
void write_log(const v1::Report& report, std::size_t rows, Page& page);
void write_calls(const v1::Report& report, const std::string& event, const Layout& layout,
                 std::size_t rows, Page& page);
void write_timeline(const v1::Report& report, const std::string& event, std::size_t rows,
                    Page& page);
void write_other_threads(const v1::Report& report, std::size_t rows, Page& page);
void write_registers(const v1::Report& report, Page& page);
void write_overview(const v1::Report& report, const Layout& layout, Page& page);

}  // namespace itrace::ctl::show
