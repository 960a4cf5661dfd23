#include "client/itracectl/show/phrases.h"

#include <fmt/core.h>

#include <algorithm>

#include "lib/base/text.h"
#include "lib/decode/symbols/demangle.h"

namespace itrace::ctl::show {
namespace {

using Frame = v1::Report::Frame;

constexpr std::size_t kNameWidthInChain = 60;
constexpr std::size_t kLongestChain = 32;

}  // namespace

std::string short_name(const std::string& function, std::size_t width) {
  if (function.size() <= width) return function;
  std::string name = decode::without_template_arguments(function, "<>");
  if (name.size() <= width) return name;
  const std::size_t head = width / 4;
  return name.substr(0, head) + ".." + name.substr(name.size() - (width - head - 2));
}

std::string source_line(const Frame& frame) {
  if (frame.file().empty() || frame.line() == 0) return {};
  return fmt::format("{}:{}", base_name(frame.file()), frame.line());
}

std::string thread_label(const v1::Report::Thread& thread) {
  if (thread.tid() < 0) return "an unknown thread";
  return fmt::format("{} {}", thread.name().empty() ? "thread" : thread.name(), thread.tid());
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
  std::vector<std::string> names;
  for (auto frame = frames.begin(); frame != frames.end() && names.size() < kLongestChain;
       ++frame) {
    // Of the runtime, only the function that the program called says what it was doing.
    if (frame->runtime() && own != frames.end() && std::next(frame) != own) continue;
    std::string name = short_name(frame->function(), kNameWidthInChain);
    if (frame->kernel() && frame == frames.begin() && name != "[kernel]") name += " [kernel]";
    if (frame == own && frame->line() != 0) name += " (" + source_line(*frame) + ")";
    names.push_back(std::move(name));
  }
  return join(names, " < ");
}

Cell state_cell(const v1::Report::Activity& activity) {
  if (activity.state() == "running") return {activity.state(), Colour::kGreen};
  if (activity.state() == "preempted") return {activity.state(), Colour::kRed};
  if (activity.state() == "blocked") return {activity.state(), Colour::kYellow};
  return {"not seen", Colour::kDim};
}

std::string whereabouts(const v1::Report::Activity& activity) {
  const std::string stack = chain(activity.stack());
  if (stack.empty()) return {};
  if (activity.stack().origin() != "sample") return "in " + stack;
  if (activity.samples() == 0) return "last sampled in " + stack;
  const std::uint64_t share = 100 * activity.stack_samples() / activity.samples();
  return share >= 90 ? "in " + stack : fmt::format("{}% in {}", share, stack);
}

std::string meanwhile(const v1::Report::Activity& activity) {
  if (!activity.has_meanwhile()) return {};
  const v1::Report::Activity& other = activity.meanwhile();
  const std::string place = whereabouts(other);
  return fmt::format("{} {} {}{}{}", thread_label(other.thread()),
                     activity.state() == "preempted" ? "took its CPU, and ran" : "meanwhile ran",
                     format_ns(other.cpu_ns()), place.empty() ? "" : ", ", place);
}

}  // namespace itrace::ctl::show
