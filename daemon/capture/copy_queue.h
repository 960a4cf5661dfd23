// Decides when the waiting jobs get a copy of the rings, within the memory limit. Loop thread only.
#pragma once

#include "daemon/capture/jobs.h"
#include "daemon/capture/ring_copy.h"

namespace itrace {

class CopyQueue {
 public:
  struct Figures {
    std::uint64_t copies = 0;
    RingCopy::Stop last_stop;
  };

  CopyQueue(Loop& loop, State& state, Jobs& jobs, RingCopy::Means means)
      : state_(state),
        jobs_(jobs),
        means_(std::move(means)),
        rings_(means_.rings),
        share_timer_(loop) {}

  // Makes one copy for all the jobs that wait for one, if the memory limit allows or with `force`.
  void copy(bool force);
  // Saves these groups at once, whatever the memory limit: they are about to be closed.
  void rescue(const std::vector<Group*>& groups);
  // Ends the wait of the jobs with --after.
  void stop_running_on();

  const Figures& figures() const { return figures_; }

 private:
  std::vector<JobPtr> admit(std::vector<JobPtr> waiting);
  void copy_for(const std::vector<JobPtr>& jobs, const std::vector<Group*>& groups);

  State& state_;
  Jobs& jobs_;
  const RingCopy::Means means_;
  RingSet& rings_;
  Timer share_timer_;
  Figures figures_;
};

}  // namespace itrace
