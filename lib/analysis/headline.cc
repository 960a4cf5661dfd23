#include "lib/analysis/headline.h"

#include <fmt/core.h>

#include <algorithm>

#include <csignal>
#include <map>
#include "lib/analysis/names.h"
#include "lib/arch/x86/registers.h"
#include "lib/base/text.h"
#include "lib/base/units.h"
#include "lib/snapshot/kinds.h"

namespace itrace::analysis {
namespace {

using Report = v1::Report;

constexpr std::size_t kNameWidth = 60;

std::string who(const Report& report) {
  const v1::Trigger& trigger = report.trigger();
  const std::string& name =
      report.thread().process_name().empty() ? trigger.comm() : report.thread().process_name();
  return fmt::format("{} (pid {})", name.empty() ? "A process" : name, trigger.pid());
}

std::string why(const v1::Trigger& trigger) {
  return trigger.reason().empty() ? "" : ": " + trigger.reason();
}

std::string ended(const Report& report) {
  const v1::Trigger& trigger = report.trigger();
  return trigger.has_exit_status()
             ? fmt::format("{} exited with status {}", who(report), trigger.exit_status())
             : fmt::format("{} was killed by {}", who(report), trigger.signal_name());
}

std::string crashed(const Report& report) {
  const v1::Trigger& trigger = report.trigger();
  if (trigger.has_exit_status() && !report.has_fault() && !report.has_panic()) return ended(report);
  const int signal = report.has_fault() ? report.fault().signal() : trigger.signal();
  std::string text = fmt::format("{} {} {}", who(report), trigger.handled() ? "got" : "died of",
                                 signal_name(signal));
  if (signal == 0) text = who(report) + " crashed";
  if (report.has_panic())
    text = who(report) + (report.panic().kind() == "panic" ? " panicked" : " had a fatal error");
  const auto& frames = report.stack().frames();
  const auto own = std::find_if(frames.begin(), frames.end(), [](const Report::Frame& frame) {
    return !frame.runtime() && frame.function() != "[unknown]";
  });
  if (report.stack().origin() != "sample" && own != frames.end()) {
    // The runtime's function that the program called, if the fault is inside that.
    const bool faulted =
        (report.has_fault() ? report.fault().signal_code() : trigger.signal_code()) > 0 &&
        signal != SIGSYS;
    const auto called = called_by(frames, own);
    const bool inside = faulted && !report.has_panic() && called != frames.end() &&
                        !called->inlined() && !is_unnamed(*called);
    if (inside) text += " in " + short_name(called->function(), kNameWidth) + ", called";
    text += (inside ? " from " : " in ") + short_name(own->function(), kNameWidth);
    if (own->line() != 0) text += " at " + source_line(*own);
    if (own->line() == 0 && is_unnamed(*own)) text += " at " + instruction_place(*own);
  }
  return trigger.handled() ? text + ", and has a handler for it" : text;
}

std::string called(const Report& report) {
  const auto& frames = report.stack().frames();
  const auto entered = std::find_if(frames.begin(), frames.end(),
                                    [](const Report::Frame& frame) { return !frame.inlined(); });
  const bool known = report.stack().origin() == "trigger" && entered != frames.end();
  return fmt::format("{} called {} (trigger {})", who(report),
                     known ? entered->function() : "a watched function", report.trigger().name());
}

std::string arguments(const v1::Trigger& trigger) {
  std::vector<std::string> values;
  for (const char* name : kArgumentRegisters) {
    const auto value = trigger.registers().find(name);
    if (value != trigger.registers().end()) values.push_back(fmt::format("{:#x}", value->second));
  }
  return values.empty() ? "" : "Its first argument registers: " + join(values, ", ");
}

std::uint64_t length_of(const v1::Trigger& trigger) {
  return trigger.time_ns() - std::min(trigger.time_ns(), trigger.start_ns());
}

std::string asked(const Report& report) {
  const v1::Trigger& trigger = report.trigger();
  if (trigger.start_ns() == 0) return who(report) + " asked for a snapshot" + why(trigger);

  return fmt::format("{} overran a deadline, taking {}{}", who(report),
                     format_ns(length_of(trigger)), why(trigger));
}

std::string stalled(const Report& report) {
  const v1::Trigger& trigger = report.trigger();
  const std::map<std::string, const char*> states{{"disk", "stuck in the kernel"},
                                                  {"runnable", "waiting for a CPU"},
                                                  {"lock", "waiting for a lock"}};
  const auto state = states.find(trigger.condition());
  return fmt::format("{} has been {} for {}", who(report),
                     state != states.end() ? state->second : "asleep",
                     format_ns(length_of(trigger)));
}

std::string pressed(const v1::Trigger& trigger) {
  return fmt::format("{} was short of {} for {:.0f}% of {}",
                     trigger.cgroup().empty() ? "The machine" : "The cgroup " + trigger.cgroup(),
                     trigger.condition(), trigger.pressure_percent(),
                     format_ns(length_of(trigger)));
}

std::string taken(const Report& report) {
  if (report.id().empty() && report.end_ns() == 0) return "Recording without times";
  if (report.id().empty()) return "Recording of " + format_ns(report.end_ns() - report.start_ns());
  const std::string& caller = report.trigger().requested_by();
  return "Snapshot" + (caller.empty() ? "" : " taken by " + caller) + why(report.trigger());
}

}  // namespace

Headline headline_of(const Report& report) {
  const auto kind = kind_named(report.trigger().kind(), TriggerKind::kReconfigure);
  switch (kind.value_or(TriggerKind::kManual)) {
    case TriggerKind::kCrash:
      return {crashed(report), "the crash", true};
    case TriggerKind::kOom:
      return {who(report) + " was killed because memory ran out", "the kill", true};
    case TriggerKind::kFunction:
      return {.sentence = called(report), .detail = arguments(report.trigger())};
    case TriggerKind::kRequest:
      return {asked(report), "the request"};
    case TriggerKind::kStall:
      return {stalled(report)};
    case TriggerKind::kPressure:
      return {pressed(report.trigger())};
    case TriggerKind::kExit:
      return {ended(report), "its end", true};
    case TriggerKind::kReconfigure:
      return {"Snapshot taken before the buffers were replaced"};
    case TriggerKind::kManual:
      break;
  }
  return {taken(report)};
}

}  // namespace itrace::analysis
