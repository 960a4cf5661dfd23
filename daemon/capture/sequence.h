// Freeze, copy, re-arm. This is the only way to a copy, and the only place that re-arms, so a
// frozen group is always saved before anything touches it. Loop thread only.
#pragma once

#include "daemon/capture/copy_queue.h"
#include "daemon/rings/budget.h"
#include "daemon/rings/poller.h"

namespace itrace {

class Sequence {
 public:
  // More wake-ups than kFloodWakeups in one window are a flood, which is then served in batches.
  static constexpr std::uint64_t kFloodWindowNs = 100'000'000;
  static constexpr int kFloodWakeups = 50;

  Sequence(Loop& loop, RingClock& clock, RingSet& rings, LossLog& losses, State& state,
           Poller& poller, Jobs& jobs, CopyQueue& queue);

  // With `force_copy`, whatever the memory limit says.
  void run(bool force_copy = false);
  void run_soon();
  // Not before some milliseconds, since whoever asks may do so at any rate.
  void run_in_a_batch();

  // Before the copy: listeners turn what has happened into jobs.
  Signal<> collecting;
  Signal<> collected;

  // For a listener of `collecting` that has found a job, and has something slow yet to do.
  void begin_copy() { queue_.copy(false); }

 private:
  void on_notices();
  void rearm();
  bool may_thaw(const Group& group);
  // Whether the group should be armed again, after a freeze that began then.
  bool can_afford(const Group& group, std::uint64_t since_ns, std::uint64_t now_ns);

  RingClock& clock_;
  RingSet& rings_;
  LossLog& losses_;
  State& state_;
  Poller& poller_;
  Jobs& jobs_;
  CopyQueue& queue_;
  Timer timer_;
  Timer flood_timer_;
  Timer arm_timer_;
  using Key = std::pair<GroupKind, int>;
  std::map<Key, Budget> waste_;  // Of freezes that gave no snapshot.
  std::set<Key> wanted_;         // Frozen, and some job has waited for it.
  std::uint64_t flood_began_ns_ = 0;
  int flood_wakeups_ = 0;
};

}  // namespace itrace
