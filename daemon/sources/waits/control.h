// Keeps the BPF programs of the scheduler and of waits in step with their rings. Loop thread only.
#pragma once

#include "daemon/bpf/wait_watch.h"
#include "daemon/rings/ring_set.h"

namespace itrace {

class WaitControl {
 public:
  // It sets what `abilities` say of the watch. All must outlive it.
  WaitControl(const Result<WaitWatch>& watch, RingSet& rings, State& state, Abilities& abilities);

  void configure(const Config& config);
  // What is not recorded, and why. Empty if all is well.
  const std::string& problem() const { return problem_; }

 private:
  void connect();
  void tell(bool paused) const;

  const Result<WaitWatch>& watch_;
  RingSet& rings_;
  Duration min_duration_{};
  std::string problem_;
};

}  // namespace itrace
