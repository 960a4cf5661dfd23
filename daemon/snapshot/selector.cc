#include "daemon/snapshot/selector.h"

#include <algorithm>

#include "itrace/v1/snapshot.pb.h"
#include "lib/base/text.h"

namespace itrace {

Selector::Selector(const v1::Snapshot& header, Matcher exclude, const ProcessSet& processes,
                   const std::vector<v1::Loss>& losses)
    : processes_(processes),
      exclude_(std::move(exclude)),
      trigger_pid_(header.trigger().pid()),
      culprit_(processes.at(trigger_pid_, header.trigger().time_ns())),
      trigger_cgroup_(header.trigger().cgroup()) {
  const v1::Selection& selection = header.selection();
  // It was checked when the request came in.
  match_ = Matcher::parse({selection.match().begin(), selection.match().end()}).value_or(Matcher{});
  if (selection.scope() == "process") scope_ = Scope::kProcess;
  if (selection.scope() == "cgroup") scope_ = Scope::kCgroup;
  for (const v1::Loss& loss : losses) {
    if (!exclude_.empty() && loss.source() == "sideband" && loss.reason() != "table_full")
      blind_spans_.emplace_back(loss.start_ns(), loss.end_ns());
  }
}

bool Selector::is_culprit(const Process* process, std::int32_t pid) const {
  if (pid != trigger_pid_) return false;
  return process != nullptr && culprit_ != nullptr ? process->born_ns == culprit_->born_ns
                                                   : process == culprit_;
}

bool Selector::in_scope(const Process* process, const Subject& subject) const {
  if (scope_ == Scope::kMachine || is_culprit(process, subject.pid)) return true;
  if (scope_ == Scope::kProcess || trigger_cgroup_.empty()) return false;
  const std::string cgroup = valid_utf8(subject.cgroup);
  return cgroup == trigger_cgroup_ || cgroup.starts_with(trigger_cgroup_ + "/");
}

Selector::Verdict Selector::judge(const Process* process, std::int32_t pid, std::int32_t tid) {
  if (keeps_everything()) return Verdict::kKeep;
  const auto wanted = [&](const Subject& subject) {
    return in_scope(process, subject) && match_.matches(subject);
  };
  if (process == nullptr) {
    // A process that we know nothing about might be one that must stay private. Pid 0 is idle.
    if (pid != 0 && !exclude_.empty()) return Verdict::kExcluded;
    Subject subject;
    subject.pid = pid;
    subject.tid = tid;
    return wanted(subject) ? Verdict::kKeep : Verdict::kOutside;
  }
  const auto [entry, added] = verdicts_.try_emplace({process, tid}, Verdict::kOutside);
  if (!added) return entry->second;
  // It may have become an excluded program unseen, and gone before a scan could tell.
  const bool in_doubt =
      std::any_of(blind_spans_.begin(), blind_spans_.end(), [&](const auto& span) {
        return process->start_ns <= span.second && process->end_ns >= span.first;
      });
  if (in_doubt || process->is_excluded(tid, exclude_)) {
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
