// Which threads belong in a snapshot.
#pragma once

#include <map>

#include "daemon/snapshot/input.h"

namespace itrace {

class Selector {
 public:
  // In this order, so that the greatest of several verdicts is the one that counts.
  enum class Verdict { kOutside, kKeep, kExcluded };

  // The arguments must outlive it.
  Selector(const SnapshotInput& input, const PrivacyGuard& guard)
      : Selector(input.processes, input.choice, input.job.header().trigger(), guard) {}
  Selector(const ProcessSet& processes, const Choice& choice, const v1::Trigger& trigger,
           const PrivacyGuard& guard);

  bool narrows() const { return !choice_.match.empty() || choice_.scope != Scope::kMachine; }
  bool keeps_everything() const { return !narrows() && !guard_.excludes_anybody(); }

  Verdict at(std::int32_t pid, std::int32_t tid, std::uint64_t time_ns);
  // Over a span of time, in which the process may have called exec.
  Verdict during(std::int32_t pid, std::int32_t tid, std::uint64_t start_ns, std::uint64_t end_ns);
  // Whether any of its threads is kept.
  bool keeps(const Process& process);
  // Whether it is a program of the process that fired the trigger, and not of another with that
  // pid.
  bool is_culprit(const Process* process, std::int32_t pid) const;

 private:
  Verdict judge(const Process* process, std::int32_t pid, std::int32_t tid);
  bool in_scope(const Process* process, const Subject& subject) const;

  const ProcessSet& processes_;
  const Choice& choice_;
  const PrivacyGuard& guard_;
  std::int32_t trigger_pid_ = 0;
  const Process* culprit_;
  std::string trigger_cgroup_;

  std::map<std::pair<const Process*, std::int32_t>, Verdict> verdicts_;
};

}  // namespace itrace
