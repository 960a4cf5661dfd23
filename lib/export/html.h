// The parts of the HTML report.
#pragma once

#include "itrace/v1/report.pb.h"
#include "lib/export/export.h"

namespace itrace::decode::html {

// Printable, and safe both between tags and in a quoted attribute.
std::string escaped(std::string_view text);

// These need no script. Each is empty if the report has nothing for it.
std::string answer_section(const v1::Report& report);
std::string stack_sections(const v1::Report& report);
std::string threads_section(const v1::Report& report);
std::string calls_section(const v1::Report& report);
std::string missing_section(const v1::Report& report);

// What html_page.js draws, as JSON that has no '<'.
void write_chart_data(const ExportJob& job, const v1::Report& report, Output& output);

}  // namespace itrace::decode::html
