#include "daemon/snapshot/moment.h"

#include "daemon/snapshot/made_samples.h"
#include "lib/arch/x86/registers.h"

namespace itrace {
namespace {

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
    add_last_sample(builder, MadeEvent::kTrigger, trigger, trigger.tid(),
                    {job.registers_abi(), job.registers(), job.stack(), {}});
    for (std::size_t i = 0; i < kRegisterNames.size(); ++i) {
      if (objection != nullptr && i != PERF_REG_X86_IP && i != PERF_REG_X86_SP) continue;
      (*trigger.mutable_registers())[kRegisterNames[i]] =
          load<std::uint64_t>(bytes_of(job.registers()), 8 * i);
    }
  }
  if (trigger.has_fault()) {
    clear(*trigger.mutable_fault()->mutable_signal_details());
    add_last_sample(builder, MadeEvent::kFault, trigger, trigger.fault().tid(), testimony.fault);
  }
  for (const auto& [tid, thread] : testimony.threads) {
    if (thread.registers_abi != 0 &&
        builder.selector.at(trigger.pid(), tid, trigger.time_ns()) != Selector::Verdict::kExcluded)
      add_last_sample(builder, MadeEvent::kThreads, trigger, tid, thread);
  }
  if (objection != nullptr && (job.registers_abi() != 0 || !testimony.threads.empty()))
    trigger.set_memory_withheld(objection);
}

void add_waiting_threads(HistoryBuilder& builder) {
  const Testimony& testimony = *builder.input.testimony;
  const v1::Trigger& trigger = builder.input.job.header().trigger();
  // A thread of a process that is dying has been woken for that.
  const bool dies = (trigger.signal() != 0 || trigger.has_exit_status()) && !trigger.handled();
  for (const Testimony::Waiting& waiting : testimony.waiting) {
    const v1::Details::State state = waiting.wait.state();
    if (dies && waiting.origin.pid == trigger.pid() && state != v1::Details::IO &&
        state != v1::Details::UNINTERRUPTIBLE)
      continue;
    if (waiting.wait.ongoing()) {
      add_waiting(builder, MadeEvent::kWaiting, waiting, nullptr);
    } else if (builder.wants_cpu(waiting.origin.cpu)) {
      add_waiting(builder, MadeEvent::kWait, waiting, nullptr);
    }
  }
  builder.history.losses.insert(builder.history.losses.end(), testimony.losses.begin(),
                                testimony.losses.end());
}

}  // namespace itrace
