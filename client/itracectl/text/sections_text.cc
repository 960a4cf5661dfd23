#include "client/itracectl/text/sections_text.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "client/itracectl/text/phrases.h"
#include "lib/base/text.h"

namespace itrace::ctl::show {
namespace {

using Report = v1::Report;
using Row = Page::Row;

constexpr std::size_t kDeepestIndent = 24;

Cell dim(std::string text) { return {std::move(text), Colour::kDim}; }

Row frame_row(const Report::Frame& frame, const Layout& layout) {
  std::string name = short_name(frame.function(), layout.name_width);
  if (frame.inlined()) name += " (inlined)";
  if (frame.tail_call() && !frame.inlined()) name += " (tail call)";
  if (frame.inferred() && !frame.inlined()) name += " (inferred)";
  if (frame.repeats() > 1) name += fmt::format(" x{}", frame.repeats());
  std::string place{base_name(frame.module())};
  if (layout.full || is_unnamed(frame) || (frame.line() == 0 && !frame.runtime())) {
    if (frame.has_file_address()) place = instruction_place(frame);
    if (frame.address() != 0 && (layout.full || !frame.has_file_address())) {
      place += fmt::format("{}{:#x}", place.empty() ? "" : " at ", frame.address());
    }
  }
  const std::string line = layout.full && frame.line() != 0
                               ? fmt::format("{}:{}", frame.file(), frame.line())
                               : source_line(frame);
  return {{name, frame.runtime() ? Colour::kDim : Colour::kPlain}, line, dim(place)};
}

// The runtime's frames between two of the program's share a line, and those outside main go.
std::vector<Row> stack_rows(const Report::Stack& stack, const Layout& layout) {
  std::vector<Report::Frame> frames{stack.frames().begin(), stack.frames().end()};
  const auto is_own = [](const Report::Frame& frame) { return !frame.runtime(); };
  const bool brief = !layout.full && std::any_of(frames.begin(), frames.end(), is_own);
  if (brief) {
    // Beyond the innermost Python call, the interpreter only leads from one to the next.
    const auto interpreted =
        std::find_if(frames.begin(), frames.end(),
                     [](const Report::Frame& frame) { return frame.language() == "python"; });
    frames.erase(std::remove_if(interpreted, frames.end(),
                                [](const Report::Frame& frame) { return frame.interpreter(); }),
                 frames.end());
  }
  std::vector<Row> rows;
  for (auto frame = frames.begin(); frame != frames.end();) {
    const auto own = std::find_if(frame, frames.end(), is_own);
    if (brief && own == frames.end() && stack.incomplete().empty()) break;
    if (!brief || own - frame < 2) {
      rows.push_back(frame_row(*frame++, layout));
      continue;
    }
    const auto name = [&](auto at) { return short_name(at->function(), layout.name_width); };
    rows.push_back({dim(name(frame) + (own - frame > 2 ? " < ... < " : " < ") + name(own - 1))});
    frame = own;
  }
  return rows;
}

bool trace_reaches_trigger(const Report& report) {
  constexpr std::uint64_t kLongestInstruction = 15;
  const auto& registers = report.trigger().registers();
  // A redacted snapshot has no registers.
  const bool by_stack =
      registers.empty() && !report.stack().frames().empty() && report.stack().origin() == "trigger";
  if (!report.has_thread() || (!by_stack && !registers.contains("ip"))) return false;
  const std::uint64_t ip = by_stack ? report.stack().frames(0).address() : registers.at("ip");
  return ip - report.last_instruction().address() <= kLongestInstruction;
}

std::string call_remark(const Report::Call& call, bool shows_inside) {
  std::vector<std::string> remarks;
  if (call.signal_handler()) remarks.emplace_back("signal handler");
  if (call.outcome() == "unwound") remarks.emplace_back("left by exception or longjmp");
  if (call.outcome() == "suspended") remarks.emplace_back("suspended");
  if (call.outcome() == "lost") remarks.emplace_back("ended in a gap");
  if (!shows_inside && call.calls_inside() != 0 && !call.frame().runtime()) {
    remarks.push_back(count_of(call.calls_inside(), "call") + " inside");
  }
  return join(remarks, ", ");
}

std::vector<Row> activity_rows(const Report::Activity& activity, Row lead) {
  std::string place = whereabouts(activity);
  if (activity.has_waited_for())
    place = "for " + thread_label(activity.waited_for()) + (place.empty() ? "" : ", " + place);
  const std::string other = meanwhile(activity);
  // Where a thread happened to be preempted matters less than who took its place.
  const bool only_other = !other.empty() && (place.empty() || activity.state() == "preempted");
  std::vector<Row> rows{std::move(lead)};
  rows[0].emplace_back(only_other ? other : place);
  if (!only_other && !other.empty()) {
    rows.emplace_back(rows[0].size() - 1, "");
    rows[1].emplace_back(other);
  }
  return rows;
}

void write_busiest(const Report& report, const Layout& layout, Page& page) {
  if (report.busiest().empty()) return;
  const auto any = [&](auto has) {
    return std::any_of(report.busiest().begin(), report.busiest().end(), has);
  };
  const bool timed = any([](const Report::Load& load) { return load.cpu_ns() != 0; });
  const bool units = any([](const Report::Load& load) { return !load.unit().empty(); });
  const bool sampled = any([](const Report::Load& load) { return load.samples() != 0; });
  std::vector<Row> rows{{dim(timed ? "CPU" : ""), dim(timed ? "TIME" : "SAMPLES"), dim("PID"),
                         dim("NAME"), dim(units ? "UNIT" : ""),
                         dim(sampled ? "HOTTEST FUNCTION" : "")}};
  for (const Report::Load& load : report.busiest()) {
    rows.push_back(
        {timed ? percent(load.cpu_ns(), report.busiest_span_ns()) : "",
         timed ? format_ns(load.cpu_ns()) : std::to_string(load.samples()),
         load.processes() > 1 ? fmt::format("x{}", load.processes()) : std::to_string(load.pid()),
         load.name().empty() ? "?" : load.name(), short_name(load.unit(), layout.name_width),
         short_name(load.hottest_function(), layout.name_width)});
  }
  page.heading("Busiest processes", "over " + format_ns(report.busiest_span_ns()));
  page.table(rows, ">>><<<");
}

void write_hottest(const Report& report, Page& page) {
  if (report.hottest().empty()) return;
  std::vector<Row> rows;
  for (const Report::Activity& stack : report.hottest()) {
    rows.push_back({percent(stack.stack_samples(), stack.samples()), stack.thread().process_name(),
                    chain(stack.stack())});
  }
  page.heading("Hottest stacks", "of " + count_of(report.hottest(0).samples(), "sample"));
  page.table(rows, "><<");
}

void write_waits(const Report& report, Page& page) {
  if (report.longest_waits().empty()) return;
  std::vector<Row> rows;
  for (const Report::Activity& wait : report.longest_waits()) {
    const auto more = activity_rows(
        wait, {duration_of(wait) + (wait.ongoing() ? "+" : " "), state_cell(wait),
               dim("at " + before(wait.start_ns(), report.end_ns())), thread_label(wait.thread())});
    rows.insert(rows.end(), more.begin(), more.end());
  }
  page.heading("Longest waits off CPU", "busy threads first; + is still waiting");
  page.table(rows, "><<<<");
}

}  // namespace

void write_stack(const Report& report, const std::string& event, const Layout& layout,
                 std::size_t rows, Page& page) {
  const Report::Stack& stack = report.stack();
  std::vector<Row> lines = stack_rows(stack, layout);
  if (lines.empty()) return;
  if (!stack.incomplete().empty()) lines.push_back({dim("(" + stack.incomplete() + ")")});
  if (lines.size() > rows) {
    const std::size_t more = lines.size() - rows + 1;
    lines.erase(lines.begin() + static_cast<std::ptrdiff_t>(rows) - 1, lines.end());
    lines.push_back({dim(fmt::format("... {} more", more))});
  }
  if (stack.origin() == "sample") {
    page.heading("Last sampled stack",
                 format_ns(report.end_ns() - stack.time_ns()) + " before " + event);
  } else {
    page.heading("Stack at " + (report.has_fault() ? "the fault" : event),
                 stack.origin() == "trace" ? "as far as the trace shows" : "");
  }
  page.table(lines, "<<<");
}

void write_handler(const Report& report, const Layout& layout, Page& page) {
  const std::vector<Row> lines = stack_rows(report.handler_stack(), layout);
  if (lines.empty()) return;
  page.heading("Stack of its handler");
  page.table(lines, "<<<");
}

void write_thread_stacks(const Report& report, const Layout& layout, Page& page) {
  for (const Report::Activity& other : report.other_threads()) {
    if (other.stack().origin() != "threads") continue;
    page.heading("Stack of " + thread_label(other.thread()));
    page.table(stack_rows(other.stack(), layout), "<<<");
  }
}

void write_log(const Report& report, std::size_t rows, Page& page) {
  if (report.log().empty()) return;
  page.heading("Its last lines in the journal");
  const auto skipped = std::max(report.log_size() - static_cast<int>(rows), 0);
  for (auto line = report.log().begin() + skipped; line != report.log().end(); ++line)
    page.line({"  " + *line});
}

void write_calls(const Report& report, const std::string& event, const Layout& layout,
                 std::size_t rows, Page& page) {
  std::vector<const Report::Call*> calls;
  for (const Report::Call& call : report.calls()) {
    if (call.rank() + std::size_t{1} < rows) calls.push_back(&call);
  }
  if (calls.empty()) return;
  const auto innermost = std::find_if(calls.rbegin(), calls.rend(), [](const Report::Call* call) {
    return call->outcome() == "open";
  });
  const std::uint64_t origin =
      std::max(report.has_thread() ? report.end_ns() : 0, report.calls_end_ns());
  const bool timed = origin != 0;
  const bool longest = report.has_time_spent();
  std::vector<Row> lines{
      {dim(timed ? "CALLED" : ""), dim("TOOK"), dim("FUNCTION"), dim("FROM"), ""}};
  for (std::size_t index = 0; index < calls.size(); ++index) {
    const Report::Call& call = *calls[index];
    const Cell start = dim(call.start_ns() != 0 ? before(call.start_ns(), origin) : "");
    std::string name(2 * std::min<std::size_t>(call.depth(), kDeepestIndent), ' ');
    const std::string repeats = call.repeats() > 1 ? fmt::format(" x{}", call.repeats()) : "";
    if (!call.gap().empty()) {
      lines.push_back(
          {start, "", {fmt::format("{}[gap{}: {}]", name, repeats, call.gap()), Colour::kYellow}});
      continue;
    }
    name += short_name(call.frame().function(), layout.name_width) + repeats;
    const bool open = call.outcome() == "open";
    Cell remark = dim(
        call_remark(call, index + 1 < calls.size() && calls[index + 1]->depth() > call.depth()));
    if (!longest && innermost != calls.rend() && *innermost == &call) {
      const std::string line = source_line(report.last_instruction());
      remark = {"<- " + (trace_reaches_trigger(report) ? event : "the trace ends") +
                    (line.empty() || call.frame().runtime() ? "" : ", at " + line),
                Colour::kRed};
    }
    const Colour colour = call.frame().runtime() ? Colour::kDim : Colour::kPlain;
    const std::string took = (call.start_ns() == 0 ? ">" : "") + format_ns(call.duration_ns());
    lines.push_back({start,
                     open && !longest ? dim("open") : Cell{timed ? took : ""},
                     {name, open ? Colour::kBold : colour},
                     source_line(call.frame()),
                     remark});
  }
  std::string title = longest ? "Longest calls in the scope" : "Last calls before " + event;
  if (!report.has_thread()) title = "Last calls of " + thread_label(report.calls_thread());
  page.heading(title, "from Intel PT");
  page.table(lines, ">><<<");
}

void write_timeline(const Report& report, const std::string& event, std::size_t rows, Page& page) {
  std::vector<Row> lines;
  for (auto step = report.timeline().rbegin(); step != report.timeline().rend(); ++step) {
    const auto more = activity_rows(*step, {dim(before(step->start_ns(), report.end_ns())),
                                            duration_of(*step), state_cell(*step)});
    if (lines.size() + more.size() > rows) break;
    lines.insert(lines.begin(), more.begin(), more.end());
  }
  if (lines.empty()) return;
  page.heading(report.has_time_spent() && report.trigger().condition().empty()
                   ? "What the thread did in the scope"
                   : "What the thread did before " + event,
               "from samples and scheduling");
  page.table(lines, ">><<");
}

void write_other_threads(const Report& report, std::size_t rows, Page& page) {
  std::vector<Row> lines;
  const auto total =
      static_cast<std::size_t>(report.other_threads_size()) + report.unlisted_threads();
  for (const Report::Activity& other : report.other_threads()) {
    if (total > rows && lines.size() + 1 >= rows) break;
    const bool stranger = other.thread().pid() != report.thread().pid();
    std::string detail = other.ongoing() ? "for " + duration_of(other) : "";
    if (other.state() == "running") detail = fmt::format("on CPU {}", other.cpu());
    lines.push_back({thread_label(other.thread()), dim(stranger ? "(other process)" : ""),
                     state_cell(other), detail, whereabouts(other)});
  }
  if (lines.empty()) return;
  if (lines.size() < total)
    lines.push_back({dim(fmt::format("... {} more", total - lines.size()))});
  page.heading("Other threads", "at that moment");
  page.table(lines, "<<<<<");
}

void write_registers(const Report& report, Page& page) {
  static constexpr std::array kNames{"ip", "sp", "bp",  "ax",  "bx",  "cx",  "dx",  "si",  "di",
                                     "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "flags"};
  constexpr std::size_t kCellsPerRow = 6;
  std::vector<Row> rows;
  for (const char* name : kNames) {
    const auto value = report.trigger().registers().find(name);
    if (value == report.trigger().registers().end()) continue;
    if (rows.empty() || rows.back().size() == kCellsPerRow) rows.emplace_back();
    rows.back().push_back(dim(name));
    rows.back().emplace_back(fmt::format("{:#x}", value->second));
  }
  if (rows.empty()) return;
  page.heading("Registers");
  page.table(rows, "><><><");
}

void write_overview(const Report& report, const Layout& layout, Page& page) {
  write_busiest(report, layout, page);
  write_hottest(report, page);
  write_waits(report, page);
}

}  // namespace itrace::ctl::show
