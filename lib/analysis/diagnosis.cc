#include <asm/perf_regs.h>
#include <fmt/core.h>
#include <linux/perf_event.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <set>

#include "lib/analysis/runtime.h"
#include "lib/analysis/sections.h"
#include "lib/arch/x86/instruction.h"
#include "lib/unwind/machine_state.h"

namespace itrace::analysis {
namespace {

constexpr std::uint64_t kNullRegion = 0x10000;
constexpr std::uint64_t kRedZone = 4096;
constexpr std::size_t kLongestInstruction = 15;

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

// Why the runtime aborts, by a function that led to it. The first that is there counts.
constexpr std::array<std::pair<std::string_view, const char*>, 9> kAborts{{
    {"__assert_fail", "An assertion failed."},
    {"std::__glibcxx_assert_fail", "A check in the C++ library failed."},
    {"__stack_chk_fail", "A function's stack frame was overwritten."},
    {"__chk_fail", "_FORTIFY_SOURCE caught a buffer overflow."},
    {"__cxa_pure_virtual", "It called a pure virtual function."},
    {"__cxa_throw", "A C++ exception was thrown and not caught."},
    {"__cxa_rethrow", "A C++ exception was thrown and not caught."},
    {"std::terminate", "It called std::terminate."},
    {"malloc_printerr", "The allocator found a double free, a bad pointer or a corrupt heap."},
}};
// These say so only where nothing but the C library lies between them and abort.
constexpr std::array<std::pair<std::string_view, const char*>, 3> kAllocatorAborts{{
    {"free", "The allocator found a double free, a bad pointer or a corrupt heap."},
    {"cfree", "The allocator found a double free, a bad pointer or a corrupt heap."},
    {"malloc", "The allocator found a corrupt heap."},
}};

// The function that a caller's direct call named. It has no frame if it ended in a jump, as
// __assert_fail does in newer glibc.
const decode::Function* callee_of(const decode::StackFrame& caller, const Sample& sample,
                                  const decode::SymbolIndex& symbols) {
  const decode::Segment* segment = caller.place.segment;
  if (segment == nullptr) return nullptr;
  const std::uint64_t next = caller.address + 1;
  const Bytes code = segment->file->bytes();
  const std::uint64_t end = segment->offset_of(caller.address) + 1;
  const auto target = end <= code.size() ? x86::call_before(code.first(end), next) : std::nullopt;
  if (!target) return nullptr;
  const decode::Process& process = *sample.thread->process;
  const decode::Place place = symbols.user(process, process.space_at(sample.time), *target);
  return place.symbols != nullptr ? place.symbols->find(place.position) : nullptr;
}

std::string_view plain(std::string_view name) {
  if (name.starts_with("__GI_")) name.remove_prefix(std::string_view{"__GI_"}.size());
  return name.substr(0, name.find("@plt"));
}

// Null unless the thread is inside abort: a SIGABRT from outside finds it anywhere, as in malloc.
// Code that a signal interrupted is likewise not to blame for what the handler did.
const char* abort_reason(Inquiry& inquiry, const Sample& sample) {
  const auto& frames = inquiry.unwinder().unwind_user(sample).frames;
  auto frame = std::find_if(frames.begin(), frames.end(),
                            [](const auto& each) { return plain(each.name()) == "abort"; });
  if (frame == frames.end()) return nullptr;
  const decode::Segment* library = frame->place.segment;
  std::set<std::string, std::less<>> callers;
  std::set<std::string, std::less<>> in_library;
  bool inside = library != nullptr && is_runtime_file(library->file);
  for (++frame; frame != frames.end() && !frame->signal_frame; ++frame) {
    if (const auto* callee = callee_of(*frame, sample, inquiry.symbols())) {
      callers.emplace(plain(callee->name()));
      if (inside) in_library.emplace(plain(callee->name()));
    }
    inside =
        inside && frame->place.segment != nullptr && frame->place.segment->file == library->file;
    callers.emplace(plain(frame->name()));
    if (inside) in_library.emplace(plain(frame->name()));
  }
  for (const auto& [function, reason] : kAborts) {
    if (callers.contains(function)) return reason;
  }
  for (const auto& [function, reason] : kAllocatorAborts) {
    if (in_library.contains(function)) return reason;
  }
  return "It called abort.";
}

// A sentence from the registers and the faulting instruction, or nothing.
std::string explain_fault(const Sample& sample, Report& report) {
  const auto ip = decode::user_register(sample, PERF_REG_X86_IP);
  const auto sp = decode::user_register(sample, PERF_REG_X86_SP);
  const decode::AddressSpace space = sample.thread->process->space_at(sample.time);
  if (!ip || !sp || sample.register_abi != PERF_SAMPLE_REGS_ABI_64) return {};
  if (*ip < kNullRegion) return fmt::format("It jumped to {:#x}, as through a null pointer.", *ip);
  const decode::Segment* segment = space.find(*ip);
  if (segment == nullptr || !segment->executable) {
    return fmt::format("It jumped to {:#x}, where no code is known to be.", *ip);
  }
  Bytes code = segment->file->bytes();
  code = code.subspan(std::min<std::size_t>(segment->offset_of(*ip), code.size()));
  code = code.first(std::min(code.size(), kLongestInstruction));

  const auto operand = x86::memory_operand(
      code, [&](unsigned number) { return decode::user_register(sample, number); });
  if (x86::only_pushes(code) || (operand && operand->address - (*sp - kRedZone) < 2 * kRedZone)) {
    return "The stack overflowed, or the stack pointer is corrupt.";
  }
  if (!operand) return {};
  report.set_fault_address(operand->address);
  return fmt::format("{} instruction used address {:#x}, from {}.",
                     operand->address < kNullRegion ? "Null pointer: the" : "The", operand->address,
                     operand->text);
}

// The kernel's record of a signal that a process sent names neither the sender nor its motive. A
// handler that passes a fault on sends it too, and it may arrive back at the faulting instruction.
void explain_sent_signal(const Sample& sample, int signal, Report& report) {
  if (signal == SIGSEGV || signal == SIGBUS) {
    Report trial;
    const std::string detail = explain_fault(sample, trial);
    if (trial.has_fault_address() && trial.fault_address() < kNullRegion) {
      report.set_fault_address(trial.fault_address());
      report.add_diagnosis(detail);
      return;
    }
  }
  const bool like_a_fault =
      signal == SIGSEGV || signal == SIGBUS || signal == SIGFPE || signal == SIGILL;
  report.add_diagnosis(like_a_fault
                           ? "The signal was raised again after a fault, or sent by a process: "
                             "which is not known."
                           : "The signal was sent by this process or another: which is not known.");
}

}  // namespace

void add_diagnosis(Inquiry& inquiry, Report& report) {
  const int signal = report.trigger().signal();
  const int code = report.trigger().signal_code();
  // A crash that a hook reported has no code, and no sample.
  const auto& sample = inquiry.recording().trigger_sample;
  if (const char* reason = signal == SIGABRT && sample ? abort_reason(inquiry, *sample) : nullptr) {
    report.add_diagnosis(reason);
    return;
  }
  if (code <= 0) {
    if (sample) explain_sent_signal(*sample, signal, report);
    return;
  }
  const std::string detail =
      sample && (signal == SIGSEGV || signal == SIGBUS) ? explain_fault(*sample, report) : "";
  const auto* meaning = std::find_if(kMeanings.begin(), kMeanings.end(), [&](const Meaning& known) {
    return known.signal == signal && (known.code == code || known.code == 0);
  });
  // Only a bare address needs the signal's general meaning to go with it.
  const bool bare = report.fault_address() >= kNullRegion;
  if (meaning != kMeanings.end() && (detail.empty() || bare)) {
    report.add_diagnosis(std::string{meaning->text} + ".");
  }
  if (!detail.empty()) report.add_diagnosis(detail);
}

}  // namespace itrace::analysis
