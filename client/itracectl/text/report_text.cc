#include "client/itracectl/text/report_text.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>

#include "client/itracectl/text/course_text.h"
#include "client/itracectl/text/phrases.h"
#include "client/itracectl/text/sections_text.h"
#include "client/itracectl/text/stall_text.h"
#include "lib/analysis/headline.h"
#include "lib/analysis/stall_sentences.h"
#include "lib/base/text.h"
#include "lib/recording/filter.h"

namespace itrace::ctl::show {
namespace {

using Report = v1::Report;
using Row = Page::Row;

constexpr std::size_t kUnlimited = std::numeric_limits<int>::max();
constexpr std::size_t kHeadingRows = 2;
constexpr std::size_t kFewestRows = 24;
constexpr std::size_t kFewestHistoryRows = 5;
constexpr std::size_t kCallRowsInOverview = 14;
constexpr std::size_t kWideScreen = 120;
constexpr std::size_t kNotes = 2;
constexpr std::size_t kSummaryThreads = 15;

void write_header(const Report& report, Page& page) {
  const v1::Trigger& trigger = report.trigger();
  const analysis::Headline headline = analysis::headline_of(report);
  page.sentence({headline.sentence, headline.fatal ? Colour::kRed : Colour::kBold});
  for (const std::string& sentence : analysis::explanation_of(report)) page.sentence(sentence);
  if (!headline.detail.empty()) page.sentence(headline.detail);

  std::vector<std::string> facts;
  if (report.has_time()) facts.push_back(format_time(report.time().seconds()));
  if (!report.hostname().empty()) facts.push_back("on " + report.hostname());
  if (!facts.empty()) facts = {join(facts, " ")};
  if (report.has_thread() && report.thread().tid() != report.thread().pid()) {
    facts.push_back("thread " + thread_label(report.thread()));
  }
  if (!trigger.pod().empty()) facts.push_back(analysis::pod_label(trigger));
  if (!trigger.unit().empty() && trigger.pod().empty()) facts.push_back(trigger.unit());
  if (!trigger.user_unit().empty()) facts.push_back(trigger.user_unit());
  if (!trigger.container_id().empty() && trigger.pod().empty()) {
    facts.push_back("container " + trigger.container_id().substr(0, 12));
  }
  if (trigger.has_uid()) facts.push_back(fmt::format("uid {}", trigger.uid()));
  if (!facts.empty()) page.line({{join(facts, ", "), Colour::kDim}});
  const std::string command =
      join({trigger.command_line().begin(), trigger.command_line().end()}, " ");
  if (!command.empty() || !trigger.exe().empty()) {
    page.line({{command.empty() ? trigger.exe() : command, Colour::kDim}});
  }
}

void write_footer(const Report& report, bool full, Page& page) {
  page.line({});
  const auto notes = static_cast<std::size_t>(report.missing_size());
  for (std::size_t index = 0; index < (full ? notes : std::min(notes, kNotes)); ++index) {
    page.sentence({"Missing: " + report.missing(static_cast<int>(index)), Colour::kYellow});
  }
  std::vector<std::string> parts{"no Intel PT"};
  for (const Report::History& history : report.history()) {
    const std::string length = format_ns(history.end_ns() - history.start_ns());
    if (history.source() == "pt") parts[0] = history.end_ns() != 0 ? length + " of PT" : "PT";
    if (history.source() == "sampling") parts.push_back(length + " of samples");
    if (history.source() == "scheduler") parts.push_back(length + " of scheduling");
    if (history.source() == "waits") parts.push_back(length + " of waits");
    if (history.source() == "history") parts.push_back(length + " of long history");
  }
  page.line(
      {{"Recorded: " + join(parts, ", ") + "." + (full ? "" : " More: --full"), Colour::kDim}});
}

// The history gets the rows that the other parts leave.
void write_trigger(const Report& report, const Layout& layout, std::size_t width, std::size_t rows,
                   Page& page) {
  const std::string event = analysis::headline_of(report).event;
  Page rest{width};
  write_log(report, rows / 8, rest);
  write_other_threads(report, std::max<std::size_t>(2, rows / 8), rest);
  write_thread_groups(report, rest);
  if (layout.full) write_thread_stacks(report, layout, rest);
  write_course(report, rest);
  write_overview(report, layout, rest);
  if (layout.full) write_registers(report, rest);
  write_footer(report, layout.full, rest);

  const bool overran = report.has_time_spent();
  write_stall(report, page);
  if (!overran || layout.full) write_stack(report, event, layout, rows / 4, page);
  if (layout.full) write_handler(report, layout, page);
  const auto left = [&] {
    return rows - std::min(rows, page.height() + rest.height() + kHeadingRows);
  };
  if (overran || report.calls().empty()) {
    write_timeline(report, event, overran ? kUnlimited : std::max(left(), kFewestHistoryRows),
                   page);
    write_calls(report, event, layout, std::max(left(), kCallRowsInOverview), page);
  } else {
    write_calls(report, event, layout, std::max(left(), kFewestHistoryRows), page);
    write_timeline(report, event, left(), page);
  }
  page.append(rest);
}

void abridge(Report::Activity& activity) {
  auto& frames = *activity.mutable_stack()->mutable_frames();
  frames.erase(std::remove_if(frames.begin(), frames.end(),
                              [](const Report::Frame& frame) { return frame.inlined(); }),
               frames.end());
  for (Report::Frame& frame : frames) frame.clear_line();
}

// On a narrow screen, source lines and inlined frames would push out the names that say more.
Report abridged(Report report) {
  for (auto* list : {report.mutable_timeline(), report.mutable_other_threads(),
                     report.mutable_hottest(), report.mutable_longest_waits()}) {
    for (Report::Activity& activity : *list) {
      abridge(activity);
      if (activity.has_meanwhile()) abridge(*activity.mutable_meanwhile());
    }
  }
  if (report.has_thread()) report.mutable_last_instruction()->clear_line();
  return report;
}

}  // namespace

Page report_page(const Report& whole, const Screen& screen, bool full) {
  const Report report = !full && screen.columns < kWideScreen ? abridged(whole) : whole;
  const std::size_t width = full ? kUnlimited : screen.columns;
  const Layout layout{full ? kUnlimited : std::min<std::size_t>(screen.columns / 2, 70), full};
  Page page{width};
  write_header(report, page);
  if (report.has_thread()) {
    // One row is for the shell's prompt.
    write_trigger(report, layout, width, full ? kUnlimited : std::max(screen.rows, kFewestRows) - 1,
                  page);
    return page;
  }
  const std::size_t header = page.height();
  write_stall(report, page);
  write_course(report, page);
  write_thread_groups(report, page);
  write_overview(report, layout, page);
  write_calls(report, "", layout, full ? kUnlimited : kCallRowsInOverview, page);
  if (page.height() == header) page.heading("Nothing was recorded of the chosen threads and time.");
  write_footer(report, full, page);
  return page;
}

Page summary_page(const v1::Summary& summary, const Screen& screen, bool full) {
  Page page{screen.columns};
  const auto number = [](std::uint64_t value) { return std::to_string(value); };
  page.table(
      {{"instructions", number(summary.instructions())},
       {"samples", number(summary.samples())},
       {"gaps", number(summary.gaps())},
       {"threads", number(summary.threads())},
       {"processes", number(summary.processes())},
       {"switches", number(summary.switches())},
       {"losses", number(summary.losses())},
       {"time", fmt::format("{}, from {} to {}", format_ns(summary.end_ns() - summary.start_ns()),
                            decode::format_time(summary.start_ns()),
                            decode::format_time(summary.end_ns()))}},
      "<<");
  if (summary.per_thread().empty()) return page;

  std::vector<Row> rows(1);
  for (const char* title : {"PID", "TID", "NAME", "INSTRUCTIONS", "GAPS", "SAMPLES", "ON CPU"}) {
    rows[0].emplace_back(title, Colour::kBold);
  }
  for (const v1::Summary::PerThread& row : summary.per_thread()) {
    if (!full && rows.size() > kSummaryThreads) break;
    rows.push_back({std::to_string(row.thread().pid()), std::to_string(row.thread().tid()),
                    row.thread().name(), number(row.instructions()), number(row.gaps()),
                    number(row.samples()), row.cpu_ns() != 0 ? format_ns(row.cpu_ns()) : "-"});
  }
  page.line({});
  page.table(rows, ">><>>>>");
  if (const std::size_t more = summary.threads() + 1 - rows.size()) {
    page.line({{fmt::format("  ... {} more with --full", more), Colour::kDim}});
  }
  return page;
}

}  // namespace itrace::ctl::show
