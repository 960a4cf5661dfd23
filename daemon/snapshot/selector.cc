#include "daemon/snapshot/selector.h"

#include <algorithm>

#include "itrace/v1/snapshot.pb.h"
#include "lib/base/cgroup.h"
#include "lib/base/text.h"

namespace itrace {

Selector::Selector(const ProcessSet& processes, const Choice& choice, const v1::Trigger& trigger,
                   const PrivacyGuard& guard)
    : processes_(processes),
      choice_(choice),
      guard_(guard),
      trigger_pid_(trigger.pid()),
      culprit_(processes_.at(trigger_pid_, trigger.time_ns())),
      trigger_cgroup_(trigger.cgroup()) {}

bool Selector::is_culprit(const Process* process, std::int32_t pid) const {
  if (pid != trigger_pid_) return false;
  return process != nullptr && culprit_ != nullptr ? process->born_ns == culprit_->born_ns
                                                   : process == culprit_;
}

bool Selector::in_scope(const Process* process, const Subject& subject) const {
  if (choice_.scope == Scope::kMachine || is_culprit(process, subject.pid)) return true;
  if (choice_.scope == Scope::kProcess || trigger_cgroup_.empty()) return false;
  return is_within(valid_utf8(subject.cgroup), trigger_cgroup_);
}

Selector::Verdict Selector::judge(const Process* process, std::int32_t pid, std::int32_t tid) {
  if (keeps_everything()) return Verdict::kKeep;
  const auto wanted = [&](const Subject& subject) {
    return in_scope(process, subject) && choice_.match.matches(subject);
  };
  if (process == nullptr) {
    if (guard_.excludes(nullptr, pid, tid)) return Verdict::kExcluded;
    Subject subject;
    subject.pid = pid;
    subject.tid = tid;
    return wanted(subject) ? Verdict::kKeep : Verdict::kOutside;
  }
  const auto [entry, added] = verdicts_.try_emplace({process, tid}, Verdict::kOutside);
  if (!added) return entry->second;
  if (guard_.excludes(process, pid, tid)) {
    entry->second = Verdict::kExcluded;
  } else if (process->ever(tid, wanted)) {
    entry->second = Verdict::kKeep;
  }
  return entry->second;
}

Selector::Verdict Selector::at(std::int32_t pid, std::int32_t tid, std::uint64_t time_ns) {
  return keeps_everything() ? Verdict::kKeep : judge(processes_.at(pid, time_ns), pid, tid);
}

Selector::Verdict Selector::during(std::int32_t pid, std::int32_t tid, std::uint64_t start_ns,
                                   std::uint64_t end_ns) {
  const Process* last = processes_.at(pid, end_ns);
  Verdict verdict = judge(last, pid, tid);
  if (last == nullptr) return verdict;
  const Process* first = processes_.by_pid.at(pid).data();
  for (const Process* later = last; later != first && later->start_ns > start_ns; --later) {
    verdict = std::max(verdict, judge(later - 1, pid, tid));
  }
  return verdict;
}

bool Selector::keeps(const Process& process) {
  return std::any_of(process.threads.begin(), process.threads.end(), [&](const auto& thread) {
    return judge(&process, process.pid, thread.first) == Verdict::kKeep;
  });
}

}  // namespace itrace
