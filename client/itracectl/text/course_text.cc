#include "client/itracectl/text/course_text.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "lib/base/units.h"

namespace itrace::ctl::show {
namespace {

// `least` keeps a quiet series from looking like a storm.
Page::Row bars(const char* title, const google::protobuf::RepeatedField<double>& values,
               double least, const char* unit) {
  constexpr std::string_view kLevels = "_.:-=+*#";
  const double highest = *std::max_element(values.begin(), values.end());
  std::string drawn;
  for (const double value : values)
    drawn += kLevels.at(static_cast<std::size_t>(
        std::lround(value / std::max(highest, least) * (kLevels.size() - 1))));
  return {title, drawn, {fmt::format("{:.1f}{}", highest, unit), Colour::kDim}};
}

}  // namespace

void write_course(const v1::Report& report, Page& page) {
  const v1::Report::Course& course = report.course();
  if (course.load().empty()) return;
  page.heading("Over time", fmt::format("steps of {}, from _ up to #; and the highest",
                                        format_ns(course.step_ns())));
  std::vector<Page::Row> rows{bars("CPUs", course.load(), 1, ""),
                              bars("waits", course.waiting(), 1, ""),
                              bars("pressure", course.pressure(), 20, "%")};
  if (course.has_worst())
    rows.push_back({"", {std::string(course.worst(), ' ') + "^", Colour::kYellow}, ""});
  page.table(rows, "<<>");
  if (!course.has_worst()) return;
  const std::uint64_t moment = course.start_ns() + course.worst() * course.step_ns();
  page.sentence(fmt::format("  At -{}, {}",
                            format_ns(report.end_ns() - std::min(report.end_ns(), moment)),
                            course.change()));
}

}  // namespace itrace::ctl::show
