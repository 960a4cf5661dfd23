// When Intel PT must be closed: while it is lent, and across a suspend. Loop thread only.
#pragma once

#include "daemon/rings/ring_set.h"

namespace itrace {

class PtControl {
 public:
  PtControl(RingSet& rings, State& state) : rings_(rings), state_(state) {}

  bool is_open() const { return !rings_.groups(GroupKind::kPt).empty(); }
  // PT is free on return, and stays so while the result lives. That must end on the loop thread.
  std::shared_ptr<void> lend();
  void prepare_for_sleep(bool sleeping);

  // With a sentence.
  Signal<const std::string&> changed;

 private:
  RingSet& rings_;
  State& state_;
  std::weak_ptr<void> loan_;
  // A loan may outlive this, and looks here first.
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();
};

}  // namespace itrace
