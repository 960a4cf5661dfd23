#include <absl/strings/str_replace.h>
#include <fmt/core.h>
#include <google/protobuf/util/time_util.h>

#include <climits>

#include "lib/analysis/headline.h"
#include "lib/analysis/phrases.h"
#include "lib/analysis/stall_sentences.h"
#include "lib/base/text.h"
#include "lib/base/units.h"
#include "lib/export/html.h"

namespace itrace::decode::html {
namespace {

using Report = v1::Report;

constexpr std::size_t kNameWidth = 160;
constexpr int kFramesInView = 12;
constexpr std::size_t kThreadsInView = 8;
constexpr std::uint32_t kOpenDepth = 12;

std::string tag(std::string_view name, std::string_view text, std::string_view style = {}) {
  return style.empty() ? fmt::format("<{0}>{1}</{0}>", name, escaped(text))
                       : fmt::format(R"(<{0} class="{2}">{1}</{0}>)", name, escaped(text), style);
}

std::string section(std::string_view id, std::string_view title, std::string_view remark,
                    const std::string& body) {
  if (body.empty()) return {};
  return fmt::format("<section id=\"{}\">\n<h2>{} {}</h2>\n{}</section>\n", id, escaped(title),
                     tag("small", remark), body);
}

std::string folded(const std::string& summary, const std::string& body, bool open = false) {
  return fmt::format("<details{}><summary>{}</summary>{}</details>\n", open ? " open" : "", summary,
                     body);
}

std::string frame_row(const Report::Frame& frame) {
  std::string name = analysis::short_name(frame.function(), kNameWidth);
  if (frame.inlined()) name += " (inlined)";
  if (frame.tail_call() && !frame.inlined()) name += " (tail call)";
  if (frame.inferred() && !frame.inlined()) name += " (inferred)";
  if (frame.repeats() > 1) name += fmt::format(" x{}", frame.repeats());
  const std::string place = frame.line() == 0 && frame.has_file_address()
                                ? analysis::instruction_place(frame)
                                : std::string{base_name(frame.module())};
  return fmt::format("<tr{}>{}{}{}</tr>\n",
                     frame.runtime() || frame.kernel() ? R"( class="dim")" : "", tag("td", name),
                     tag("td", analysis::source_line(frame)), tag("td", place, "dim"));
}

// What lies inside the call that the program made is folded, so that its own frames are in view.
std::string stack_table(const Report::Stack& stack, int in_view = INT_MAX) {
  const auto& frames = stack.frames();
  const auto own = std::ranges::find_if(
      frames, [](const Report::Frame& frame) { return !frame.runtime() && !frame.kernel(); });
  const auto first = own == frames.end() || own - frames.begin() < 3 ? frames.begin() : own - 1;
  std::array<std::vector<std::string>, 3> rows;  // Inner, in view and outer.
  for (auto frame = frames.begin(); frame != frames.end(); ++frame) {
    // Beyond the innermost call of the program, the interpreter only leads from one to the next.
    if (frame > own && frame->interpreter()) continue;
    rows.at(frame < first ? 0 : std::ssize(rows[1]) < in_view ? 1 : 2).push_back(frame_row(*frame));
  }
  const auto table = [](const std::vector<std::string>& body) {
    return "<table class=\"code\">\n" + join(body, "") + "</table>\n";
  };
  const auto apart = [&](const std::vector<std::string>& body, const char* what) {
    return body.empty()
               ? ""
               : folded(tag("span", fmt::format("{} {}", body.size(), what), "dim"), table(body));
  };
  if (frames.empty()) return {};
  return apart(rows[0], "frames of the runtime and the kernel") + table(rows[1]) +
         apart(rows[2], "more") +
         (stack.incomplete().empty() ? "" : tag("p", "(" + stack.incomplete() + ")", "dim"));
}

// Its line opens to its stack.
std::string activity_entry(const std::string& who, const Report::Activity& activity,
                           const std::string& more = {}) {
  constexpr std::array kByTone{"good", "idle", "bad", "dim"};
  const analysis::StateWord state = analysis::state_word(activity);
  const std::string how_long =
      (activity.duration_ns() != 0 ? analysis::duration_of(activity) : "") +
      (activity.object().empty() ? "" : " on " + activity.object());
  return folded(
      fmt::format("{} {} {} {}", tag("b", who),
                  tag("span", state.text, kByTone.at(static_cast<std::size_t>(state.tone))),
                  escaped(how_long), tag("code", analysis::whereabouts(activity))),
      more + stack_table(activity.stack()));
}

std::string links(const google::protobuf::RepeatedPtrField<Report::Link>& path) {
  std::string text;
  for (const Report::Link& link : path) {
    const Report::Activity& activity = link.activity();
    text += activity_entry(analysis::thread_label(activity.thread()), activity);
    const std::string waker = analysis::chain(link.waker_stack());
    const std::string remark =
        activity.has_waited_for()
            ? fmt::format("for {} ({}: {}){}", analysis::awaited(activity.waited_for()),
                          link.certainty(), link.basis(), waker.empty() ? "" : ", in " + waker)
            : analysis::meanwhile(activity);
    if (!remark.empty()) text += tag("p", remark, "link dim");
  }
  return text;
}

std::string call_line(const Report::Call& call, std::uint64_t origin_ns) {
  const std::string repeats = call.repeats() > 1 ? fmt::format(" x{}", call.repeats()) : "";
  if (!call.gap().empty())
    return tag("span", fmt::format("[gap{}: {}]", repeats, call.gap()), "idle");
  std::vector<std::string> facts;
  if (const std::string line = analysis::source_line(call.frame()); !line.empty())
    facts.push_back("from " + line);
  if (call.start_ns() != 0) facts.push_back("at " + analysis::before(call.start_ns(), origin_ns));
  facts.push_back(call.outcome() == "returned" ? "took " + format_ns(call.duration_ns())
                                               : call.outcome());
  if (call.signal_handler()) facts.emplace_back("signal handler");
  return tag("code", analysis::short_name(call.frame().function(), kNameWidth) + repeats,
             call.outcome() == "open" ? "open"
             : call.frame().runtime() ? "dim"
                                      : "") +
         " " + tag("span", join(facts, ", "), "dim");
}

}  // namespace

std::string escaped(std::string_view text) {
  return absl::StrReplaceAll(printable(text),
                             {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}});
}

std::string answer_section(const Report& report) {
  const v1::Trigger& trigger = report.trigger();
  const analysis::Headline headline = analysis::headline_of(report);
  std::string text = "<header>\n" + tag("h1", headline.sentence, headline.fatal ? "bad" : "");
  for (const std::string& sentence : analysis::explanation_of(report))
    text += tag("p", sentence, "cause");
  google::protobuf::Timestamp second;
  second.set_seconds(report.time().seconds());
  std::vector<std::string> facts{
      report.has_time() ? google::protobuf::util::TimeUtil::ToString(second) : "",
      report.hostname(),
      trigger.pod().empty() ? trigger.unit() : analysis::pod_label(trigger),
      trigger.image(),
      trigger.exe(),
      report.id()};
  std::erase(facts, "");
  return text + tag("p", join(facts, " · "), "dim") + "\n</header>\n";
}

std::string stack_sections(const Report& report) {
  std::string text;
  for (const Report::Deadlock& deadlock : report.deadlocks()) text += links(deadlock.links());
  text = section("deadlocks", "Deadlock", "", text);
  if (report.cause() != "deadlock")
    text += section("path", "Critical path", "who waited for whom", links(report.critical_path()));
  const Report::Stack& stack = analysis::leading_stack(report);
  const std::string event = report.has_fault() ? "the fault" : analysis::headline_of(report).event;
  const bool of_trigger = &stack == &report.stack();
  const std::string title = stack.origin() == "sample" ? "Last sampled stack"
                            : of_trigger               ? "Stack at " + event
                                                       : "Stack of the wait";
  const Report::Thread& thread =
      of_trigger ? report.thread() : report.critical_path(0).activity().thread();
  return text +
         section("stack", title, analysis::thread_label(thread),
                 stack_table(stack, kFramesInView)) +
         section("handler", "Stack of its handler", "",
                 stack_table(report.handler_stack(), kFramesInView));
}

std::string threads_section(const Report& report) {
  std::vector<std::string> entries;
  for (const Report::Activity& other : report.other_threads())
    entries.push_back(activity_entry(analysis::thread_label(other.thread()), other));
  for (const Report::ThreadGroup& group : report.thread_groups()) {
    std::vector<std::string> labels;
    for (const Report::Thread& thread : group.threads())
      labels.push_back(analysis::thread_label(thread));
    const bool several = labels.size() > 1;
    entries.push_back(
        activity_entry(analysis::thread_label(group.activity().thread()) +
                           (several ? fmt::format(" and {} more", labels.size() - 1) : ""),
                       group.activity(), several ? tag("p", join(labels, ", "), "dim") : ""));
  }
  const auto rest =
      entries.begin() + static_cast<std::ptrdiff_t>(std::min(entries.size(), kThreadsInView));
  std::string text = join({entries.begin(), rest}, "");
  if (rest != entries.end())
    text += folded(fmt::format("{} more", entries.end() - rest), join({rest, entries.end()}, ""));
  if (report.unlisted_threads() != 0)
    text += tag("p", fmt::format("{} more are in the timeline.", report.unlisted_threads()), "dim");
  const bool at_trigger = !report.other_threads().empty();
  return section("threads", at_trigger ? "Other threads" : "Threads",
                 at_trigger ? "at that moment" : "when the snapshot was taken", text);
}

std::string calls_section(const Report& report) {
  const auto& calls = report.calls();
  const std::uint64_t origin =
      std::max(report.has_thread() ? report.end_ns() : 0, report.calls_end_ns());
  std::string text;
  std::vector<std::uint32_t> callers;  // Their depths.
  for (auto call = calls.begin(); call != calls.end(); ++call) {
    for (; !callers.empty() && callers.back() >= call->depth(); callers.pop_back())
      text += "</details>\n";
    if (call + 1 == calls.end() || call[1].depth() <= call->depth()) {
      text += "<p>" + call_line(*call, origin) + "</p>\n";
      continue;
    }
    const bool open =
        call->outcome() == "open" || (!call->frame().runtime() && callers.size() < kOpenDepth);
    text += fmt::format("<details{}><summary>{}</summary>\n", open ? " open" : "",
                        call_line(*call, origin));
    callers.push_back(call->depth());
  }
  for (; !callers.empty(); callers.pop_back()) text += "</details>\n";
  return section("calls", "Calls of " + analysis::thread_label(report.calls_thread()),
                 "from Intel PT", text);
}

std::string missing_section(const Report& report) {
  std::string text;
  for (const std::string& sentence : report.missing()) text += tag("p", sentence);
  return section("missing", "What the recording lacks", "", text);
}

}  // namespace itrace::decode::html
