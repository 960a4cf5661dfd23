#include "lib/analysis/stall_sentences.h"

#include <fmt/core.h>

#include "lib/analysis/phrases.h"
#include "lib/base/text.h"
#include "lib/base/units.h"

namespace itrace::analysis {
namespace {

using Report = v1::Report;

constexpr std::size_t kStepNameWidth = 40;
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
        names.push_back(short_name(frame.function(), kStepNameWidth));
    }
  }
  return names.empty() ? "" : " in " + join(names, " < ");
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

std::string how_spent(const Report::TimeSpent& spent) {
  std::vector<std::string> parts;
  const auto add = [&](std::uint64_t time, const char* words) {
    if (time != 0) parts.push_back(format_ns(time) + words);
  };
  add(spent.running_ns(), " running");
  add(spent.blocked_ns(), " blocked");
  add(spent.preempted_ns(), " waiting for a CPU");
  add(spent.unrecorded_ns(), " unrecorded");
  return "It spent " + join(parts, ", ") + ".";
}

}  // namespace

std::string times(const Report::Link& link) {
  return duration_of(link.activity()) +
         (link.waits() > 1 ? fmt::format(" ({} times)", link.waits()) : "");
}

std::string awaited(const Report::Thread& thread) {
  return thread.tid() != 0 ? thread_label(thread) : fmt::format("process {}", thread.pid());
}

std::vector<std::string> explanation_of(const Report& report) {
  std::vector<std::string> sentences{report.diagnosis().begin(), report.diagnosis().end()};
  for (const Report::Deadlock& deadlock : report.deadlocks())
    sentences.push_back(deadlock_sentence(deadlock));
  if (report.cause() != "deadlock" && !report.critical_path().empty())
    sentences.push_back(path_sentence(report));
  if (report.has_time_spent()) sentences.push_back(how_spent(report.time_spent()));
  return sentences;
}

}  // namespace itrace::analysis
