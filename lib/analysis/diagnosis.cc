// Why a process died, in words.
#include <asm/perf_regs.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "itrace/v1/redacted.pb.h"
#include "lib/analysis/cause.h"
#include "lib/analysis/sections.h"
#include "lib/analysis/wait_words.h"
#include "lib/base/text.h"
#include "lib/base/units.h"

namespace itrace::analysis {
namespace {

struct Meaning {
  int signal;
  int code;  // Zero stands for any that the kernel gives.
  const char* text;
};

constexpr std::array<Meaning, 15> kMeanings{{
    {SIGSEGV, SEGV_MAPERR, "It touched memory that is not mapped"},
    {SIGSEGV, SEGV_ACCERR, "It touched memory in a way that its protection forbids"},
    {SIGSEGV, SEGV_PKUERR, "It touched memory that a protection key forbids"},
    {SIGSEGV, SI_KERNEL, "General protection fault, as from a wild or misaligned pointer"},
    {SIGBUS, BUS_ADRALN, "It made a misaligned access"},
    {SIGBUS, BUS_ADRERR, "It touched a mapped file past its end, or the file's storage failed"},
    {SIGBUS, BUS_MCEERR_AR, "It touched memory that has a hardware error"},
    {SIGBUS, SI_KERNEL, "Stack segment fault, as from a wild frame pointer"},
    {SIGFPE, FPE_INTDIV, "An integer division by zero, or one that overflowed"},
    {SIGFPE, 0, "A floating-point exception"},
    {SIGILL, 0, "An illegal instruction: a compiler's trap, or one that this CPU lacks"},
    {SIGTRAP, 0, "It reached a breakpoint or trap instruction"},
    {SIGSYS, 0, "It made a system call that its seccomp filter forbids"},
    {SIGXCPU, 0, "It used up its limit of CPU time"},
    {SIGXFSZ, 0, "It wrote past its limit of file size"},
}};

std::string name_of_system_call(const v1::SignalDetails& details) {
  const std::string name = system_call_name(details.system_call());
  if (details.system_call_is_32_bit())
    return fmt::format("{} of the 32-bit table", details.system_call());
  return !name.empty() ? fmt::format("{} ({})", name, details.system_call())
                       : std::to_string(details.system_call());
}

// Without BPF, the kernel's record of a signal that a process sent names neither the sender nor its
// motive. A handler that passes a fault on sends it too, and it may arrive back at the fault.
std::string explain_anonymous_signal(const Inquiry& inquiry, const Cause& cause, Report& report) {
  const int signal = cause.signal;
  if (signal == SIGSEGV || signal == SIGBUS) {
    Report trial;
    std::string detail = explain_access(inquiry, cause, trial);
    if (trial.has_fault_address() && trial.fault_address() < kNullRegion) {
      report.set_fault_address(trial.fault_address());
      return detail;
    }
  }
  const bool like_a_fault =
      signal == SIGSEGV || signal == SIGBUS || signal == SIGFPE || signal == SIGILL;
  return like_a_fault ? "The signal was raised again after a fault, or sent by a process: which is "
                        "not known."
                      : "The signal was sent by this process or another: which is not known.";
}

std::string describe_sender(const v1::SignalDetails::Sender& sender) {
  return fmt::format("The signal was sent by {} (pid {}, uid {}).",
                     sender.name().empty() ? "another process" : sender.name(), sender.pid(),
                     sender.uid());
}

std::string explain(Inquiry& inquiry, const Cause& cause, Report& report) {
  const v1::SignalDetails& details = cause.details;
  const v1::SignalDetails::Sender& sender = details.sender();
  if (details.has_sender() && sender.pid() != report.trigger().pid())
    return describe_sender(sender);
  if (cause.signal == SIGABRT && cause.sample != nullptr) {
    if (std::string reason = explain_abort(inquiry, *cause.sample); !reason.empty()) return reason;
  }
  if (details.has_sender()) return "The signal was sent by the process itself.";
  if (details.has_system_call())
    return fmt::format("Its seccomp filter forbids the system call {}.",
                       name_of_system_call(details));
  // The kernel sends SIGXFSZ as if the process had.
  const bool sent =
      cause.code <= 0 && (cause.signal != SIGXFSZ || !report.trigger().has_signal_details());
  if (sent) return cause.sample != nullptr ? explain_anonymous_signal(inquiry, cause, report) : "";
  if (cause.signal == SIGSEGV ||
      (cause.signal == SIGBUS && cause.code != BUS_ADRALN && cause.code != BUS_MCEERR_AR)) {
    if (std::string detail = explain_access(inquiry, cause, report); !detail.empty()) return detail;
  }
  const auto* meaning = std::find_if(kMeanings.begin(), kMeanings.end(), [&](const Meaning& known) {
    return known.signal == cause.signal && (known.code == cause.code || known.code == 0);
  });
  return meaning != kMeanings.end() ? std::string{meaning->text} + "." : "";
}

std::string describe_handler(const v1::Trigger& trigger) {
  if (trigger.has_exit_status())
    return fmt::format("Its handler then exited with status {}.", trigger.exit_status());
  if (trigger.signal_code() == SI_KERNEL && trigger.signal() == SIGSEGV &&
      trigger.fault().signal() == SIGSEGV)
    return {};
  if (trigger.signal_code() > 0)
    return fmt::format("Its handler then crashed too, with {}.", trigger.signal_name());
  return trigger.signal() == trigger.fault().signal()
             ? "Its handler then raised the signal again."
             : fmt::format("Its handler then ended it with {}.", trigger.signal_name());
}

std::uint64_t ip_of(const Sample& sample) {
  return decode::user_register(sample, PERF_REG_X86_IP).value_or(sample.ip);
}

// How many of the frames are those of the fault's handler, with the signal's own.
std::optional<std::size_t> frames_of_handler(const decode::Stack& stack, const Sample& fault) {
  for (std::size_t count = stack.frames.size(); count-- > 0;) {
    if (stack.frames[count].address != ip_of(fault)) continue;
    std::size_t own = count;
    while (own != 0 && stack.frames[own - 1].interpreted) --own;
    if (own == 0 || stack.frames[own - 1].signal_frame) return own;
  }
  return std::nullopt;
}

// The faulting thread as the process ended.
const Sample* handler_sample(const Inquiry& inquiry) {
  const decode::Recording& recording = inquiry.recording();
  if (!recording.fault_sample) return nullptr;
  const Thread* thread = recording.fault_sample->thread;
  const bool own = recording.trigger_sample && recording.trigger_sample->thread == thread;
  return own ? &*recording.trigger_sample : inquiry.last_sample(*thread);
}

// False unless the program has ended by a panic of its language.
bool explain_panic(Inquiry& inquiry, const Sample& sample, Report& report) {
  const decode::Stack stack = inquiry.unwinder().unwind_user(sample);
  for (const auto& runtime : inquiry.symbols().runtimes()) {
    const auto panic = runtime->find_panic({inquiry.symbols(), sample, stack});
    if (!panic) continue;
    const std::string message = inquiry.is_discreet() ? "" : valid_utf8(trim(panic->message));
    const std::string place = valid_utf8(panic->place);
    const std::string words =
        (place.empty() ? "" : " at " + place) +
        (message.empty() ? ", with a message that was not saved." : ": " + message);
    if (panic->kind.empty()) {
      report.add_diagnosis("Its stack holds a panic" + words);
      return false;
    }
    report.mutable_panic()->set_kind(panic->kind);
    report.mutable_panic()->set_message(message);
    report.mutable_panic()->set_place(place);
    report.add_diagnosis(panic->kind + words);
    return true;
  }
  return false;
}

}  // namespace

const v1::Fault* confirmed_fault(Inquiry& inquiry, const v1::Trigger& trigger) {
  const auto& fault = inquiry.recording().fault_sample;
  if (!fault || !trigger.has_fault()) return nullptr;
  if (const auto& redacted = inquiry.recording().redacted)
    return redacted->fault_confirmed() ? &trigger.fault() : nullptr;
  const Sample* last = handler_sample(inquiry);
  // Another thread has got the signal, and this one may have gone on since.
  if (last == nullptr || fault->thread->tid != trigger.tid()) return &trigger.fault();
  const decode::Stack& stack = inquiry.unwinder().unwind_user(*last);
  const bool recovered = stack.end == decode::Stack::End::kComplete && !last->user_stack.empty() &&
                         !frames_of_handler(stack, *fault);
  return recovered ? nullptr : &trigger.fault();
}

void copy_diagnosis(const Report& from, Report& to) {
  *to.mutable_diagnosis() = from.diagnosis();
  if (from.has_panic()) *to.mutable_panic() = from.panic();
  if (from.has_fault_address()) to.set_fault_address(from.fault_address());
  if (from.has_handler_stack()) *to.mutable_handler_stack() = from.handler_stack();
}

void add_diagnosis(Inquiry& inquiry, Report& report) {
  const decode::Recording& recording = inquiry.recording();
  if (recording.redacted) return copy_diagnosis(recording.redacted->findings(), report);
  const v1::Trigger& trigger = report.trigger();
  const auto add = [&](const std::string& sentence) {
    if (!sentence.empty()) report.add_diagnosis(sentence);
  };
  const auto& first = report.has_fault() ? recording.fault_sample : recording.trigger_sample;
  const v1::SignalDetails& details =
      report.has_fault() ? report.fault().signal_details() : trigger.signal_details();
  const bool from_outside = details.has_sender() && details.sender().pid() != trigger.pid();
  const int signal = report.has_fault() ? report.fault().signal() : trigger.signal();
  // Any other signal would have come in the middle of a panic, and not be its end.
  if (first && !from_outside && (signal == 0 || signal == SIGABRT || signal == SIGILL) &&
      explain_panic(inquiry, *first, report))
    return;
  if (!report.has_fault() || !recording.fault_sample) {
    const Sample* sample = recording.trigger_sample ? &*recording.trigger_sample : nullptr;
    if (trigger.has_exit_status() && signal == 0)
      return add(
          "The Go runtime ended it, as it does after a panic or on a signal such as SIGQUIT.");
    if (trigger.has_exit_status()) {
      return add(fmt::format(trigger.has_fault()
                                 ? fmt::runtime("It had recovered from an earlier {}.")
                                 : fmt::runtime("It was handling {}, whose place is not known."),
                             trigger.signal_name()));
    }
    return add(explain(inquiry,
                       {sample, trigger.signal(), trigger.signal_code(), trigger.signal_details()},
                       report));
  }
  const v1::Fault& fault = report.fault();
  add(explain(
      inquiry,
      {&*recording.fault_sample, fault.signal(), fault.signal_code(), fault.signal_details()},
      report));
  add(describe_handler(trigger));
  const Sample* last = handler_sample(inquiry);
  if (last == nullptr) return;
  decode::Stack stack = inquiry.stacks().user_stack(*last);
  if (const auto count = frames_of_handler(stack, *recording.fault_sample)) {
    stack.frames.resize(*count);
    stack.end = decode::Stack::End::kComplete;
  }
  if (!stack.frames.empty())
    inquiry.stacks().describe_stack(*last, stack, *report.mutable_handler_stack());
}

void add_exit_diagnosis(Report& report) {
  const v1::SignalDetails& details = report.trigger().signal_details();
  if (details.has_sender()) report.add_diagnosis(describe_sender(details.sender()));
}

void add_oom_diagnosis(Report& report) {
  if (!report.trigger().has_out_of_memory()) return;
  const v1::OutOfMemory& oom = report.trigger().out_of_memory();
  std::string limit = oom.limit() == "host" ? "The whole machine ran out"
                                            : "The memory nodes that it may use ran out";
  if (oom.limit() == "cgroup") {
    limit = fmt::format("{} reached its limit{}",
                        oom.cgroup().empty() ? "A cgroup" : "The cgroup " + oom.cgroup(),
                        oom.limit_bytes() != 0 ? " of " + format_size(oom.limit_bytes()) : "");
  }
  report.add_diagnosis(
      fmt::format("{}. The process had {}.", limit, format_size(oom.victim_resident_bytes())));
  std::vector<std::string> others;
  for (const v1::OutOfMemory::Consumer& other : oom.others())
    others.push_back(fmt::format("{} (pid {}) {}", other.comm(), other.pid(),
                                 format_size(other.resident_bytes())));
  if (!others.empty()) report.add_diagnosis("The largest others: " + join(others, ", ") + ".");
}

}  // namespace itrace::analysis
