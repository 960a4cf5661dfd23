// When Intel PT must not run: while a trigger waits, while it is lent, and across a suspend. Loop
// thread only.
#pragma once

#include "daemon/capture/sequence.h"

namespace itrace {

class PtControl {
 public:
  // Before anything else listens to `sequence`.
  PtControl(RingClock& clock, RingSet& rings, LossLog& losses, State& state, Poller& poller,
            const Jobs& jobs, Sequence& sequence);

  bool is_open() const { return !rings_.groups(GroupKind::kPt).empty(); }
  // PT is free on return, and stays so while the result lives. That must end on the loop thread.
  std::shared_ptr<void> lend();
  void prepare_for_sleep(bool sleeping);

  // With a sentence.
  Signal<const std::string&> changed;

 private:
  void hold_or_resume();

  RingClock& clock_;
  RingSet& rings_;
  LossLog& losses_;
  State& state_;
  const Jobs& jobs_;
  std::uint64_t held_since_ = 0;  // Zero unless PT is stopped for a trigger.
  std::weak_ptr<void> loan_;
  // A loan may outlive this, and looks here first.
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();
};

}  // namespace itrace
