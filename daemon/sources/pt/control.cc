#include "daemon/sources/pt/control.h"

namespace itrace {

std::shared_ptr<void> PtControl::lend() {
  if (std::shared_ptr<void> loan = loan_.lock()) return loan;
  rings_.withhold(GroupKind::kPt, LossReason::kLent, "Intel PT was lent to another program");
  changed("Intel PT is lent");
  std::shared_ptr<void> loan{this, [this, alive = std::weak_ptr{alive_}](void*) {
                               if (alive.expired()) return;
                               rings_.release(GroupKind::kPt, LossReason::kLent, Cpus::read());
                               state_.persist();
                               changed("the loan of Intel PT has ended");
                             }};
  loan_ = loan;
  return loan;
}

// The TSC's offset changes across a suspend, and the driver does not restore PT after one.
void PtControl::prepare_for_sleep(bool sleeping) {
  if (!sleeping) return rings_.release(GroupKind::kPt, LossReason::kSuspend, Cpus::read());
  rings_.withhold(GroupKind::kPt, LossReason::kSuspend,
                  "Intel PT was closed for a suspend, and its history dropped");
}

}  // namespace itrace
