#include "daemon/snapshot/moment.h"

#include "daemon/privacy/stack_copy.h"
#include "daemon/snapshot/sideband.h"
#include "lib/arch/x86/registers.h"
#include "lib/base/units.h"

namespace itrace {
namespace {

struct Event {
  const char* name;
  std::uint64_t id;
};
constexpr Event kTrigger{"trigger", kSidebandId + 1};
constexpr Event kFault{"fault", kSidebandId + 2};
constexpr Event kThreads{"threads", kSidebandId + 3};

// All have the trigger's time, so that the same rule applies to them.
void add_sample(HistoryBuilder& builder, const Event& event, const v1::Trigger& trigger,
                std::int32_t tid, const Testimony::Thread& thread) {
  perf_event_attr attr = base_attr(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY);
  attr.sample_type |=
      PERF_SAMPLE_PERIOD | PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
  attr.exclude_callchain_user = 1;
  attr.sample_regs_user = kUserRegisters;
  attr.sample_stack_user = 32 * kKiB;
  attr.config1 = event.id - kTrigger.id;  // Events that are alike would share a name.
  builder.history.file.add_event(event.name, attr, event.id);

  SampleParts given;
  given.callchain = bytes_of(thread.kernel_chain);
  given.registers_abi = thread.registers_abi;
  given.registers = bytes_of(thread.registers);
  given.stack = bytes_of(thread.stack);
  given.ip = ThreadState{given.registers_abi, given.registers, {}}.ip();
  const Bytes sample = bytes_of(builder.history.made.emplace_back(
      make_stack_sample({trigger.pid(), tid, trigger.time_ns(),
                         static_cast<std::uint32_t>(trigger.cpu()), 0, event.id},
                        given)));
  if (const auto parts = parse_sample(attr, sample))
    builder.keep(builder.guard.clear_trigger_sample(attr, sample, *parts).record, nullptr);
  builder.note_activity({trigger.pid(), tid}, trigger.time_ns(), trigger.time_ns(), true);
  builder.history.has_kernel_samples |= !thread.kernel_chain.empty();
}

void withhold(v1::SignalDetails& details) {
  details.clear_address();
  details.clear_mapping();
}

void choose_consumers(const HistoryBuilder& builder, std::uint64_t time_ns, v1::OutOfMemory& oom) {
  constexpr int kMostOthers = 5;
  auto others = std::move(*oom.mutable_others());
  oom.clear_others();
  for (v1::OutOfMemory::Consumer& other : others) {
    const Process* process = builder.input.processes.at(other.pid(), time_ns);
    if (oom.others_size() < kMostOthers &&
        !builder.guard.excludes(process, other.pid(), other.pid()))
      *oom.add_others() = std::move(other);
  }
}

void hide_if_excluded(const HistoryBuilder& builder, std::uint64_t time_ns,
                      v1::SignalDetails& details) {
  const std::int32_t pid = details.sender().pid();
  if (pid != 0 && builder.guard.excludes(builder.input.processes.at(pid, time_ns), pid, pid))
    details.mutable_sender()->clear_name();
}

}  // namespace

void add_moment(HistoryBuilder& builder, v1::Trigger& trigger) {
  const state::Job& job = builder.input.job;
  const Testimony& testimony = *builder.input.testimony;
  if (trigger.pid() == 0) return;
  const char* objection = builder.guard.objection_at(trigger);
  trigger.MergeFrom(testimony.trigger);
  if (objection == nullptr) builder.history.details.MergeFrom(testimony.details);
  const auto clear = [&](v1::SignalDetails& details) {
    hide_if_excluded(builder, trigger.time_ns(), details);
    if (objection != nullptr) withhold(details);
  };
  if (trigger.has_signal_details()) clear(*trigger.mutable_signal_details());
  if (trigger.has_out_of_memory())
    choose_consumers(builder, trigger.time_ns(), *trigger.mutable_out_of_memory());

  if (job.registers_abi() != 0) {
    add_sample(builder, kTrigger, trigger, trigger.tid(),
               {job.registers_abi(), job.registers(), job.stack(), {}});
    for (std::size_t i = 0; i < kRegisterNames.size(); ++i) {
      if (objection != nullptr && i != PERF_REG_X86_IP && i != PERF_REG_X86_SP) continue;
      (*trigger.mutable_registers())[kRegisterNames[i]] =
          load<std::uint64_t>(bytes_of(job.registers()), 8 * i);
    }
  }
  if (trigger.has_fault()) {
    clear(*trigger.mutable_fault()->mutable_signal_details());
    add_sample(builder, kFault, trigger, trigger.fault().tid(), testimony.fault);
  }
  for (const auto& [tid, thread] : testimony.threads) {
    if (thread.registers_abi != 0 &&
        builder.selector.at(trigger.pid(), tid, trigger.time_ns()) != Selector::Verdict::kExcluded)
      add_sample(builder, kThreads, trigger, tid, thread);
  }
  if (objection != nullptr && (job.registers_abi() != 0 || !testimony.threads.empty()))
    trigger.set_memory_withheld(objection);
}

}  // namespace itrace
