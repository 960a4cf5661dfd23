#include "lib/probe/events.h"

#include <fmt/core.h>

#include <algorithm>
#include <csignal>

#include "lib/arch/x86/registers.h"
#include "lib/base/text.h"
#include "lib/base/units.h"

namespace itrace {
namespace {

constexpr std::uint64_t kNoticeStack = 32 * kKiB;

std::string any_signal(std::initializer_list<int> signals) {
  std::vector<std::string> tests;
  for (const int signal : signals) tests.push_back(fmt::format("sig == {}", signal));
  return join(tests, " || ");
}

}  // namespace

// The signals whose default action dumps core, about to get that action.
std::string fatal_filter() {
  return fmt::format("sa_handler == 0 && ({})",
                     any_signal({SIGQUIT, SIGILL, SIGTRAP, SIGABRT, SIGBUS, SIGFPE, SIGSEGV,
                                 SIGXCPU, SIGXFSZ, SIGSYS}));
}

// Faults and aborts on their way to a handler. 1 is SIG_IGN.
std::string handled_filter() {
  return fmt::format("sa_handler > 1 && ({})",
                     any_signal({SIGILL, SIGTRAP, SIGABRT, SIGBUS, SIGFPE, SIGSEGV, SIGSYS}));
}

EventSpec dummy_spec(EventRole role, std::uint64_t ring_bytes) {
  return {role, base_attr(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY), {}, ring_bytes, 0};
}

void wake_after(perf_event_attr& attr, std::uint64_t bytes) {
  attr.watermark = 1;
  attr.wakeup_watermark = static_cast<std::uint32_t>(bytes);
}

void record_switches(EventSpec& spec, std::uint64_t ring_bytes) {
  spec.attr.context_switch = 1;
  spec.attr.write_backward = 1;
  spec.data_bytes = ring_bytes;
  wake_after(spec.attr, ring_bytes);  // Nobody listens, so as seldom as the kernel allows.
}

// The software clock exists on every machine, and takes no hardware counter from other tools.
EventSpec sampling_spec(std::uint32_t frequency, std::uint32_t stack_bytes,
                        std::uint64_t ring_bytes) {
  EventSpec spec{
      EventRole::kMain, base_attr(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_CLOCK), {}, ring_bytes, 0};
  spec.attr.sample_period = 1'000'000'000 / frequency;
  spec.attr.sample_type |= PERF_SAMPLE_PERIOD | PERF_SAMPLE_CALLCHAIN;
  spec.attr.exclude_idle = 1;  // An idle CPU keeps its history.
  spec.attr.write_backward = 1;
  wake_after(spec.attr, ring_bytes);
  if (stack_bytes == 0) return spec;
  spec.attr.sample_type |= PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;

  spec.attr.sample_regs_user = kUserRegisters;
  spec.attr.sample_stack_user = stack_bytes;
  return spec;
}

EventSpec notice_spec(std::uint32_t type, std::uint64_t config, std::uint64_t ring_bytes,
                      bool cgroup_ids) {
  EventSpec spec{EventRole::kMain, base_attr(type, config), {}, ring_bytes, 0};
  spec.attr.sample_type |= PERF_SAMPLE_RAW | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
  if (cgroup_ids) spec.attr.sample_type |= PERF_SAMPLE_CGROUP;
  spec.attr.sample_regs_user = kUserRegisters;
  spec.attr.sample_stack_user = static_cast<std::uint32_t>(std::min(kNoticeStack, ring_bytes / 4));
  spec.attr.wakeup_events = 1;
  return spec;
}

Result<> try_event(EventSpec spec, int cpu) {
  spec.data_bytes = spec.aux_bytes = 0;
  ITRACE_CHECK(PerfEvent::open(std::move(spec), cpu));
  return {};
}

}  // namespace itrace
