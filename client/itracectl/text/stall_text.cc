#include "client/itracectl/text/stall_text.h"

#include <fmt/core.h>

#include "client/itracectl/text/phrases.h"
#include "lib/base/text.h"

namespace itrace::ctl::show {
namespace {

using Report = v1::Report;
using Row = Page::Row;

constexpr std::size_t kNameWidth = 40;
constexpr std::size_t kNamesInPassing = 2;
constexpr std::size_t kNamesAtTheEnd = 6;

// " in look_up < serve": the program's own functions, or any if none of those has a name.
std::string place(const Report::Activity& activity, std::size_t most) {
  if (activity.stack().origin() == "sample" && activity.samples() == 0) return {};
  std::vector<std::string> names;
  for (const bool any : {false, true}) {
    for (const Report::Frame& frame : activity.stack().frames()) {
      const bool named = !is_unnamed(frame) && !frame.function().starts_with('[');
      if (named && (any || (!frame.runtime() && !frame.kernel())) &&
          names.size() < (any ? 1 : most))
        names.push_back(short_name(frame.function(), kNameWidth));
    }
  }
  return names.empty() ? "" : " in " + join(names, " < ");
}

std::string times(const Report::Link& link) {
  return duration_of(link.activity()) +
         (link.waits() > 1 ? fmt::format(" ({} times)", link.waits()) : "");
}

std::string awaited(const Report::Thread& thread) {
  return thread.tid() != 0 ? thread_label(thread) : fmt::format("process {}", thread.pid());
}

// What the last thread of the path did.
std::string ending(const Report::Link& link, const std::string& cause) {
  const Report::Activity& activity = link.activity();
  const std::string where = place(activity, kNamesAtTheEnd);
  const std::string on = activity.object().empty() ? "" : ", on " + activity.object();
  const std::string call = activity.system_call().empty() ? "" : " in " + activity.system_call();
  if (activity.state() == "unknown") return "was not recorded then";
  if (cause == "computing") return fmt::format("computed for {}{}", times(link), where);
  if (cause == "throttling")
    return fmt::format("was throttled for {} by its cgroup's CPU limit{}", times(link), where);
  if (cause == "cpu") {
    const std::string rival =
        activity.has_meanwhile() ? ", which " + thread_label(activity.meanwhile().thread()) + " had"
                                 : "";
    return fmt::format("waited {} for a CPU{}", times(link), rival);
  }
  if (cause == "stopped") return fmt::format("was stopped for {}{}", times(link), where);
  if (cause == "timer") {
    return activity.object().empty()
               ? fmt::format("slept {}{}", times(link), where)
               : fmt::format("waited {}{}{}, until a timeout", times(link), where, on);
  }
  if (cause == "disk")
    return fmt::format("waited {} for the disk{}{}{}", times(link), call, on,
                       where == call || where.empty() ? "" : "," + where);
  if (cause == "network")
    return fmt::format("waited {} for the network{}{}", times(link), where, on);
  if (cause == "interrupt")
    return fmt::format("waited {} for an interrupt{}{}", times(link), where, on);
  std::string text = fmt::format("{} {}{}{}", activity.ongoing() ? "has waited" : "waited",
                                 times(link), where, on);
  if (!activity.has_waited_for()) return text + (link.basis().empty() ? "" : ": " + link.basis());
  return text + ", for " + awaited(activity.waited_for()) +
         (activity.waited_for().process_name().empty() ? ", which this snapshot leaves out" : "");
}

std::string path_sentence(const Report& report) {
  const auto& links = report.critical_path();
  std::string text = thread_label(links[0].activity().thread()) + " ";
  for (auto link = links.begin(); link + 1 != links.end(); ++link) {
    text += fmt::format(
        "waited {}{} {}{}for {}, which ", times(*link), place(link->activity(), kNamesInPassing),
        link->activity().object() == "the GIL" ? "on the GIL " : "",
        link->certainty() == "possible" ? "perhaps " : "", awaited(link->activity().waited_for()));
  }
  return text + ending(*links.rbegin(), report.cause()) + ".";
}

std::string deadlock_sentence(const Report::Deadlock& deadlock) {
  std::vector<std::string> parts;
  for (const Report::Link& link : deadlock.links()) {
    const Report::Activity& activity = link.activity();
    parts.push_back(fmt::format("{} waits{} for {}", thread_label(activity.thread()),
                                place(activity, kNamesInPassing),
                                deadlock.links_size() == 1 ? "a lock that it holds itself"
                                                           : awaited(activity.waited_for())));
  }
  return "Deadlock: " + join(parts, "; ") + ".";
}

// A stack can be as wide as the screen, so it gets a line of its own.
void write_links(const google::protobuf::RepeatedPtrField<Report::Link>& links,
                 std::uint64_t origin_ns, Page& page) {
  for (const Report::Link& link : links) {
    const Report::Activity& activity = link.activity();
    page.line({"  ",
               {thread_label(activity.thread()), Colour::kBold},
               "  ",
               state_cell(activity),
               fmt::format(" {}{}", times(link),
                           activity.object().empty() ? "" : " on " + activity.object()),
               {fmt::format("  from {}{}", before(activity.start_ns(), origin_ns),
                            activity.ongoing() ? ", and still" : ""),
                Colour::kDim}});
    for (const std::string& text :
         {whereabouts(activity), activity.has_waited_for() ? "" : meanwhile(activity)}) {
      if (!text.empty()) page.line({"    " + text});
    }
    if (!activity.has_waited_for()) continue;
    const std::string waker = chain(link.waker_stack());
    page.line({{fmt::format("    for {} ({}: {}){}", awaited(activity.waited_for()),
                            link.certainty(), link.basis(), waker.empty() ? "" : ", in " + waker),
                Colour::kDim}});
  }
}

}  // namespace

std::vector<std::string> stall_sentences(const Report& report) {
  std::vector<std::string> sentences;
  for (const Report::Deadlock& deadlock : report.deadlocks())
    sentences.push_back(deadlock_sentence(deadlock));
  if (report.cause() != "deadlock" && !report.critical_path().empty())
    sentences.push_back(path_sentence(report));
  return sentences;
}

void write_stall(const Report& report, Page& page) {
  for (const Report::Deadlock& deadlock : report.deadlocks()) {
    page.heading("Deadlock");
    write_links(deadlock.links(), report.end_ns(), page);
  }
  // The timeline says as much of a thread that waited for no other.
  if (report.cause() == "deadlock" || report.critical_path().empty() ||
      (report.has_thread() && report.critical_path_size() == 1))
    return;
  page.heading("Critical path", "who waited for whom");
  write_links(report.critical_path(), report.end_ns(), page);
}

void write_thread_groups(const Report& report, Page& page) {
  std::vector<Row> rows;
  for (const Report::ThreadGroup& group : report.thread_groups()) {
    const Report::Activity& activity = group.activity();
    const std::string others =
        group.threads_size() > 1 ? fmt::format(" and {} more", group.threads_size() - 1) : "";
    rows.push_back({thread_label(activity.thread()) + others, state_cell(activity),
                    activity.duration_ns() != 0 ? "for " + duration_of(activity) : "",
                    whereabouts(activity)});
  }
  if (rows.empty()) return;
  if (report.unlisted_threads() != 0)
    rows.push_back({{fmt::format("... {} more", report.unlisted_threads()), Colour::kDim}});
  page.heading("Threads", "when the snapshot was taken");
  page.table(rows, "<<<<");
}

}  // namespace itrace::ctl::show
