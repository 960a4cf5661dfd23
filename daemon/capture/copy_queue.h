// Decides when the waiting jobs get a copy of the rings, within the memory limit, and has it made
// off the loop, one at a time. Loop thread only.
#pragma once

#include "daemon/capture/jobs.h"
#include "daemon/loop/inbox.h"
#include "daemon/loop/worker.h"

namespace itrace {

class CopyQueue {
 public:
  struct Figures {
    std::uint64_t copies = 0;
    // Of the latest copy with a trace: the longest stop of any CPU, and the trace that it holds.
    std::uint64_t last_stop_ns = 0;
    std::uint64_t last_stop_bytes = 0;
  };

  CopyQueue(Loop& loop, State& state, Jobs& jobs, RingCopy::Means means)
      : state_(state),
        jobs_(jobs),
        means_(std::move(means)),
        rings_(means_.rings),
        share_timer_(loop),
        patience_timer_(loop),
        inbox_(loop) {}

  // Begins one copy for the jobs that wait for one, if none is being made and the memory limit
  // allows. With `force` it does so in any case, and waits until the copy is made.
  void copy(bool force);
  // Saves these groups at once, whatever the memory limit: they are about to be closed.
  void rescue(const std::vector<Group*>& groups);
  // Ends the wait of the jobs with --after.
  void stop_running_on();

  const Figures& figures() const { return figures_; }

  // A copy has ended, or at least that of the frozen CPUs, and the keeper has it if it should.
  Signal<> ended;

 private:
  struct Batch {
    std::vector<JobPtr> jobs;
    std::uint64_t room = UINT64_MAX;
  };

  Batch admit(std::vector<JobPtr> waiting);
  void begin(const Batch& batch, std::vector<Group*> groups);
  void end(Result<RingCopy::Outcome> outcome);
  void hand_over(const JobPtr& job, const std::shared_ptr<Capture>& capture);
  void count(const Capture& capture);
  void await_copy();

  State& state_;
  Jobs& jobs_;
  const RingCopy::Means means_;
  RingSet& rings_;
  Timer share_timer_;
  Timer patience_timer_;
  Figures figures_;
  std::vector<JobPtr> copying_;
  Inbox inbox_;
  Crew crew_{"itraced-copy", Urgency::kOrdinary};
  Worker worker_{"itraced-copy", 1};
};

}  // namespace itrace
