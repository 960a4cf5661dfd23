#include "lib/analysis/phrases.h"

#include <fmt/core.h>

#include <algorithm>

#include <map>
#include "lib/base/text.h"
#include "lib/base/units.h"

namespace itrace::analysis {
namespace {

using Frame = v1::Report::Frame;

constexpr std::size_t kNameWidthInChain = 60;
constexpr std::size_t kLongestChain = 32;
// A sample that is older than this has its age stated.
constexpr std::uint64_t kRecentSample = 10'000'000;

// A running stretch that was mostly short waits.
bool mostly_waits(const v1::Report::Activity& activity) {
  const v1::Report::TimeSpent& spent = activity.time_spent();
  return spent.blocked_ns() + spent.preempted_ns() > activity.duration_ns() / 2;
}

}  // namespace

std::string duration_of(const v1::Report::Activity& activity) {
  return (activity.began_earlier() ? ">" : "") + format_ns(activity.duration_ns());
}

std::string thread_label(const v1::Report::Thread& thread) {
  if (thread.tid() < 0) return "an unknown thread";
  return fmt::format("{} {}", thread.name().empty() ? "thread" : thread.name(), thread.tid());
}

std::string pod_label(const v1::Trigger& trigger) {
  return fmt::format("pod {}/{}{}", trigger.namespace_(), trigger.pod(),
                     trigger.container().empty() ? "" : ", container " + trigger.container());
}

std::string before(std::uint64_t time_ns, std::uint64_t origin_ns) {
  return time_ns >= origin_ns ? "0" : "-" + format_ns(origin_ns - time_ns);
}

std::string percent(std::uint64_t part, std::uint64_t whole) {
  if (whole == 0) return {};
  return fmt::format("{:.1f}%", 100 * static_cast<double>(part) / static_cast<double>(whole));
}

std::string chain(const v1::Report::Stack& stack) {
  const auto& frames = stack.frames();
  const auto own = std::find_if(frames.begin(), frames.end(), [](const Frame& frame) {
    return !frame.runtime() && !frame.kernel();
  });
  const auto called = called_by(frames, own);
  // A runtime's own thread still has only one call into the library where it waits.
  const auto user = std::find_if(frames.begin(), frames.end(),
                                 [](const Frame& frame) { return !frame.kernel(); });
  const auto caller = std::find_if(
      user, frames.end(), [&](const Frame& frame) { return frame.module() != user->module(); });
  const bool interprets = std::any_of(
      user, frames.end(), [](const Frame& frame) { return frame.language() == "python"; });
  std::vector<std::string> names;
  for (auto frame = frames.begin(); frame != frames.end() && names.size() < kLongestChain;
       ++frame) {
    // Of the runtime, only the function that the program called says what it was doing.
    if (frame->runtime() && own != frames.end() && frame != called) continue;
    if (own == frames.end() && ((frame->interpreter() && interprets) ||
                                (caller != frames.end() && frame >= user && frame + 1 < caller)))
      continue;
    if (frame->kernel() && own != frames.end() && stack.origin() != "sample" &&
        frame != frames.begin())
      continue;
    if (frame != frames.begin() && is_unnamed(*frame) && is_unnamed(*std::prev(frame)) &&
        frame->module() == std::prev(frame)->module() && !names.empty()) {
      if (names.back() != "...") names.emplace_back("...");
      continue;
    }
    std::string name = short_name(frame->function(), kNameWidthInChain);
    if (frame->kernel() && frame == frames.begin() && name != "[kernel]") name += " [kernel]";
    if (frame == own && frame->line() != 0) name += " (" + source_line(*frame) + ")";
    names.push_back(std::move(name));
  }
  return join(names, " < ");
}

StateWord state_word(const v1::Report::Activity& activity) {
  using Tone = StateWord::Tone;
  if (mostly_waits(activity)) {
    const v1::Report::TimeSpent& spent = activity.time_spent();
    const bool preempted = spent.preempted_ns() > spent.blocked_ns();
    const std::uint64_t time = std::max(spent.preempted_ns(), spent.blocked_ns());
    return {fmt::format("{} {}%", preempted ? "preempted" : "blocked",
                        100 * time / activity.duration_ns()),
            preempted ? Tone::kHeldUp : Tone::kWaiting};
  }
  if (activity.state() == "running") return {activity.state(), Tone::kRunning};
  static const std::map<std::string, const char*> kReasons{{"woken", "runnable"},
                                                           {"throttled", "throttled"},
                                                           {"io", "in I/O"},
                                                           {"uninterruptible", "in kernel"},
                                                           {"stopped", "stopped"}};
  if (const auto word = kReasons.find(activity.reason()); word != kReasons.end())
    return {word->second, Tone::kHeldUp};
  if (activity.state() == "preempted") return {activity.state(), Tone::kHeldUp};
  if (activity.state() == "blocked") return {activity.state(), Tone::kWaiting};
  return {activity.ongoing() ? "not seen" : "unknown", Tone::kUnknown};
}

std::string whereabouts(const v1::Report::Activity& activity) {
  const std::string stack = chain(activity.stack());
  if (stack.empty()) return {};
  if (activity.stack().origin() == "similar") return "probably in " + stack;
  if (activity.stack().origin() != "sample") return "in " + stack;
  if (activity.samples() == 0) {
    const std::uint64_t moment =
        activity.start_ns() + (activity.state() == "running" ? activity.duration_ns() : 0);
    const std::uint64_t age = moment - std::min(moment, activity.stack().time_ns());
    return age < kRecentSample ? "last sampled in " + stack
                               : fmt::format("sampled {} earlier in {}", format_ns(age), stack);
  }
  const std::uint64_t share = 100 * activity.stack_samples() / activity.samples();
  return fmt::format("{}{}in {}",
                     mostly_waits(activity) || activity.state() == "unknown" ? "ran " : "",
                     share >= 90 ? "" : fmt::format("{}% ", share), stack);
}

std::string meanwhile(const v1::Report::Activity& activity) {
  if (!activity.has_meanwhile()) return {};
  const v1::Report::Activity& other = activity.meanwhile();
  if (other.cpu_ns() == 0) return thread_label(other.thread()) + " took its CPU";
  const std::string place = whereabouts(other);
  return fmt::format("{} {} {}{}{}", thread_label(other.thread()),
                     activity.state() == "preempted" ? "took its CPU, and ran" : "meanwhile ran",
                     format_ns(other.cpu_ns()), place.empty() ? "" : ", ", place);
}

const v1::Report::Stack& leading_stack(const v1::Report& report) {
  const bool by_path = report.stack().frames().empty() && !report.critical_path().empty();
  return by_path ? report.critical_path(0).activity().stack() : report.stack();
}

}  // namespace itrace::analysis
