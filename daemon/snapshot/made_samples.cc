#include "daemon/snapshot/made_samples.h"

#include <algorithm>

#include "daemon/privacy/stack_copy.h"
#include "daemon/snapshot/sideband.h"
#include "lib/arch/x86/registers.h"
#include "lib/base/units.h"

namespace itrace {
namespace {

constexpr std::array kNames{"trigger", "fault", "threads", "wait", "waker", "waiting"};

struct Made {
  perf_event_attr attr;
  Bytes sample;
  SampleParts parts;
};

Made make(HistoryBuilder& builder, MadeEvent event, Origin origin,
          const Testimony::Thread& thread) {
  perf_event_attr attr = base_attr(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY);
  attr.sample_type |=
      PERF_SAMPLE_PERIOD | PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
  attr.exclude_callchain_user = 1;
  attr.sample_regs_user = kUserRegisters;
  attr.sample_stack_user = 32 * kKiB;
  attr.config1 = static_cast<std::uint64_t>(event);  // Events that are alike would share a name.
  origin.event_id = kSidebandId + 1 + attr.config1;
  builder.history.file.add_event(kNames.at(attr.config1), attr, origin.event_id);

  SampleParts given;
  given.callchain = bytes_of(thread.kernel_chain);
  given.registers_abi = thread.registers_abi;
  given.registers = bytes_of(thread.registers);
  given.stack = bytes_of(thread.stack);
  given.ip = ThreadState{given.registers_abi, given.registers, {}}.ip();
  const Bytes sample =
      bytes_of(builder.history.made.emplace_back(make_stack_sample(origin, given)));
  builder.history.has_kernel_samples |= !thread.kernel_chain.empty();
  return {attr, sample, parse_sample(attr, sample).value_or(SampleParts{})};
}

// A machine's idle programs have far more code than their stacks can lead to.
void note_code(const Process& process, const SampleParts& parts, Activity& activity) {
  std::vector<std::uint64_t> words{parts.ip};
  const std::size_t size = parts.registers_abi == PERF_SAMPLE_REGS_ABI_32 ? 4 : 8;
  for (std::size_t at = 0; at < parts.stack.size(); at += size)
    words.push_back(size == 4 ? load<std::uint32_t>(parts.stack, at)
                              : load<std::uint64_t>(parts.stack, at));
  std::sort(words.begin(), words.end());
  for (const Region* region = process.newest_region.get(); region != nullptr;
       region = region->previous.get()) {
    const auto word = std::lower_bound(words.begin(), words.end(), region->start);
    if (word != words.end() && *word < region->end) activity.waited_in.insert(region);
  }
}

}  // namespace

void add_last_sample(HistoryBuilder& builder, MadeEvent event, const v1::Trigger& trigger,
                     std::int32_t tid, const Testimony::Thread& thread) {
  const Made made = make(
      builder, event,
      {trigger.pid(), tid, trigger.time_ns(), static_cast<std::uint32_t>(trigger.cpu())}, thread);
  const PrivacyGuard::Cleared cleared =
      builder.guard.clear_trigger_sample(made.attr, made.sample, made.parts);
  builder.keep(cleared.record, nullptr);
  if (cleared.withheld == nullptr)
    builder.runtimes.keep(trigger.pid(), tid, kAtDeath, trigger.time_ns(), nullptr);
  builder.note_activity({trigger.pid(), tid}, trigger.time_ns(), trigger.time_ns(), true);
}

bool add_waiting(HistoryBuilder& builder, MadeEvent event, const Testimony::Waiting& waiting,
                 v1::Coverage* coverage) {
  const Origin& origin = waiting.origin;
  const Process* process = builder.input.processes.at(origin.pid, origin.time);
  if (process == nullptr ||
      builder.selector.at(origin.pid, origin.tid, origin.time) != Selector::Verdict::kKeep)
    return false;
  Activity& activity = builder.history.active[process];
  activity.tids.insert(origin.tid);
  v1::Details::Wait* wait =
      event != MadeEvent::kWaker ? builder.history.details.add_waits() : nullptr;
  if (wait != nullptr) *wait = waiting.wait;
  if (waiting.thread.registers_abi == 0) return true;

  const Made made = make(builder, event, origin, waiting.thread);
  const PrivacyGuard::Cleared cleared =
      builder.guard.clear_sample(made.attr, made.sample, made.parts, waiting.dumpable);
  builder.keep(cleared.record, coverage);
  if (!activity.needs_code) note_code(*process, made.parts, activity);
  if (cleared.withheld == nullptr) {
    builder.runtimes.keep(origin.pid, origin.tid, waiting.moment_ns, origin.time, wait);
    return true;
  }
  activity.memory_withheld = cleared.withheld;
  if (wait != nullptr && wait->object() == v1::Details::Wait::FUTEX) wait->clear_name();
  return true;
}

}  // namespace itrace
