#include "daemon/privacy/dump_rule.h"

#include <algorithm>

#include "daemon/rings/group_kind.h"
#include "itrace/v1/snapshot.pb.h"
#include "lib/snapshot/kinds.h"

namespace itrace {

DumpRule::DumpRule(Matcher dump_anyway, std::uint64_t watched_since_ns,
                   const std::vector<v1::Loss>& losses)
    : dump_anyway_(std::move(dump_anyway)), watched_since_ns_(watched_since_ns) {
  for (const v1::Loss& loss : losses) {
    if (loss.source() == name_of(GroupKind::kDumps) && loss.reason() == LossReason::kLostRecords) {
      blind_spans_.emplace_back(loss.start_ns(), loss.end_ns());
    }
  }
}

bool DumpRule::is_exception(const Process& process, std::int32_t tid) {
  if (dump_anyway_.empty()) return false;
  const auto [entry, added] = exceptions_.try_emplace({&process, tid});
  if (added) {
    entry->second = process.ever(
        tid, [&](const Subject& subject) { return dump_anyway_.matches_any(subject); });
  }
  return entry->second;
}

bool DumpRule::is_blind(std::uint64_t time_ns) const {
  return std::any_of(blind_spans_.begin(), blind_spans_.end(), [&](const auto& span) {
    return time_ns >= span.first && time_ns <= span.second;
  });
}

Dumpable DumpRule::judge(const Process* process, std::int32_t tid, std::uint64_t time_ns,
                         Dumpable seen) {
  if (process == nullptr) return Dumpable::kNever;
  Dumpable verdict = is_blind(time_ns) ? Dumpable::kNever : process->reported_dumps.at(time_ns);
  if (verdict == Dumpable::kOwner && (watched_since_ns_ == 0 || time_ns < watched_since_ns_)) {
    verdict = process->guessed_dumps.at(time_ns);
  }
  if (seen != Dumpable::kOwner && verdict != Dumpable::kNever)
    verdict = seen == Dumpable::kRoot ? seen : Dumpable::kNever;
  return verdict == Dumpable::kOwner || is_exception(*process, tid) ? Dumpable::kOwner : verdict;
}

std::uint64_t DumpRule::room_above(const Process& process, std::int32_t tid, std::uint64_t time_ns,
                                   std::uint64_t sp) {
  return is_exception(process, tid) ? UINT64_MAX : process.undumped.room_above(sp, time_ns);
}

const char* DumpRule::objection(const Process* process, std::int32_t tid, std::uint64_t time_ns,
                                Dumpable seen) {
  const Dumpable verdict = judge(process, tid, time_ns, seen);
  if (verdict == Dumpable::kOwner) return nullptr;
  if (verdict == Dumpable::kRoot) {
    root_only_ |= allows_root_only_;
    return allows_root_only_ ? nullptr : "the kernel would dump it for root alone";
  }
  return process == nullptr || is_blind(time_ns) ? "it is unknown whether the kernel would dump it"
                                                 : "the kernel would not dump it";
}

}  // namespace itrace
