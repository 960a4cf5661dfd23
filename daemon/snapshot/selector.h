// Which threads belong in a snapshot.
#pragma once

#include <map>

#include "daemon/process/process.h"

namespace itrace {

namespace v1 {
class Loss;
class Snapshot;
}  // namespace v1

class Selector {
 public:
  // In this order, so that the greatest of several verdicts is the one that counts.
  enum class Verdict { kOutside, kKeep, kExcluded };

  // `header` gives the match, and the trigger with its scope.
  Selector(const v1::Snapshot& header, Matcher exclude, const ProcessSet& processes,
           const std::vector<v1::Loss>& losses);

  bool narrows() const { return !match_.empty() || scope_ != Scope::kMachine; }
  bool keeps_everything() const { return !narrows() && exclude_.empty(); }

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
  Matcher match_;
  Matcher exclude_;
  Scope scope_ = Scope::kMachine;
  std::int32_t trigger_pid_ = 0;
  const Process* culprit_;
  std::string trigger_cgroup_;
  std::vector<std::pair<std::uint64_t, std::uint64_t>> blind_spans_;  // Sideband was lost then.
  std::map<std::pair<const Process*, std::int32_t>, Verdict> verdicts_;
};

}  // namespace itrace
