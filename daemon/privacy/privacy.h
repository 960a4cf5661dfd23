// The privacy rules that are in force, and the dump watch that they rest on. Loop thread only.
#pragma once

#include "daemon/bpf/watch.h"
#include "daemon/privacy/census.h"
#include "daemon/privacy/guard.h"
#include "daemon/process/tracker.h"

namespace itrace {

class Privacy {
 public:
  Privacy(RingClock& clock, RingSet& rings, State& state, Tracker& tracker,
          const Result<BpfWatch>& watch);

  void configure(const PrivacyConfig& config);
  // At start-up, before the keeper lets go of the last daemon's watch. `table_is_whole` is whether
  // what that one reported is still known.
  void take_over(const State::Inherited& left, bool table_is_whole);

  const PrivacyRules& rules() const { return rules_; }
  // For PERF_EVENT_IOC_SET_BPF on a uprobe. Negative without a watch.
  int probe_program() const { return watch_ ? watch_->probe_program() : -1; }
  // Empty while the watch runs.
  const std::string& problem() const { return problem_; }
  void describe(v1::Status& status);

 private:
  void connect();

  RingClock& clock_;
  RingSet& rings_;
  Tracker& tracker_;
  const Result<BpfWatch>& watch_;
  PrivacyRules rules_;
  PrivacyCensus census_;
  std::string problem_;
};

}  // namespace itrace
