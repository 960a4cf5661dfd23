#include "daemon/privacy/guard.h"

#include <algorithm>
#include "daemon/privacy/stack_copy.h"
#include "daemon/rings/group_kind.h"
#include "itrace/v1/snapshot.pb.h"

namespace itrace {
namespace {

// The watch's look at a thread comes just before a trigger's copy of it, or just after.
constexpr std::uint64_t kSameMomentNs = 1'000'000;

}  // namespace

bool PrivacyRules::excludes(const Process* process, std::int32_t tid) const {
  if (config.exclude.empty()) return false;
  return process == nullptr || process->ever(tid, [&](const Subject& each) {
    return config.exclude.may_match_any(each);
  });
}

PrivacyGuard::PrivacyGuard(const PrivacyRules& rules, const ProcessSet& processes,
                           const std::vector<v1::Loss>& losses)
    : rules_(rules),
      processes_(processes),
      dump_rule_(rules.config.dump_anyway, rules.dumps_watched_since_ns, losses) {
  for (const v1::Loss& loss : losses) {
    if (excludes_anybody() && loss.source() == name_of(GroupKind::kSideband) &&
        loss.reason() != LossReason::kTableFull) {
      blind_spans_.emplace_back(loss.start_ns(), loss.end_ns());
    }
  }
}

bool PrivacyGuard::excludes(const Process* process, std::int32_t pid, std::int32_t tid) const {
  if (process == nullptr && pid == 0) return false;  // The idle task.
  // It may have become an excluded program unseen, and gone before a scan could tell.
  const auto in_doubt = [&](const auto& span) {
    return process->start_ns <= span.second && process->end_ns >= span.first;
  };
  return rules_.excludes(process, tid) ||
         (process != nullptr && std::any_of(blind_spans_.begin(), blind_spans_.end(), in_doubt));
}

// Memory for root alone is saved only in a snapshot that is about it, since the whole snapshot then
// becomes root's. On many machines some daemon that has changed its user is always running.
void PrivacyGuard::consider_trigger(const v1::Trigger& trigger, bool chosen_by_root) {
  const Process* process = processes_.at(trigger.pid(), trigger.time_ns());
  if (chosen_by_root || dump_rule_.judge(process, trigger.tid(),
                                         trigger.time_ns() + kSameMomentNs) == Dumpable::kRoot) {
    dump_rule_.allow_root_only();
  }
}

const char* PrivacyGuard::objection_at(const v1::Trigger& trigger) {
  return dump_rule_.objection(processes_.at(trigger.pid(), trigger.time_ns()), trigger.tid(),
                              trigger.time_ns() + kSameMomentNs);
}

const char* PrivacyGuard::objection_at(const Origin& origin, Dumpable seen) {
  return dump_rule_.objection(processes_.at(origin.pid, origin.time), origin.tid, origin.time,
                              seen);
}

const std::vector<const Region*>& PrivacyGuard::code_of(const Process* process) {
  const auto [code, added] = code_of_.try_emplace(process);
  if (process != nullptr && added) code->second = process->regions();
  return code->second;
}

Bytes PrivacyGuard::code_chain(const Origin& origin, const SampleParts& parts) {
  return return_addresses(parts.user_chain(), code_of(processes_.at(origin.pid, origin.time)));
}

PrivacyGuard::Cleared PrivacyGuard::clear_sample(const perf_event_attr& attr, Bytes record,
                                                 const SampleParts& parts, Dumpable seen) {
  return clear(attr, record, parts, 0, seen);
}

PrivacyGuard::Cleared PrivacyGuard::clear_trigger_sample(const perf_event_attr& attr, Bytes record,
                                                         const SampleParts& parts) {
  return clear(attr, record, parts, kSameMomentNs, Dumpable::kOwner);
}

PrivacyGuard::Cleared PrivacyGuard::clear(const perf_event_attr& attr, Bytes record,
                                          const SampleParts& parts, std::uint64_t later_ns,
                                          Dumpable seen) {
  const Origin origin = origin_of(record);
  const Process* process = processes_.at(origin.pid, origin.time);
  const bool has_user_part = parts.registers_abi != 0 || parts.stack_field == 0;
  if (const char* why =
          has_user_part ? dump_rule_.objection(process, origin.tid, origin.time + later_ns, seen)
                        : nullptr) {
    return {{origin.time,
             bytes_of(made_.emplace_back(without_memory(attr, record, parts, code_of(process))))},
            why};
  }
  const ThreadState state{parts.registers_abi, parts.registers, parts.stack};
  std::size_t kept = in_kernel(record) && may_be_in_exec(state, origin, processes_)
                         ? 0
                         : below_arguments(state).size();
  if (process != nullptr)
    kept = std::min(kept, dump_rule_.room_above(*process, origin.tid, origin.time, state.sp()));
  if (kept == parts.stack.size()) return {{origin.time, record}};
  return {{origin.time, record, static_cast<std::uint16_t>(parts.stack_field),
           static_cast<std::uint16_t>(kept)}};
}

}  // namespace itrace
