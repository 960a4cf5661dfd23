#include "daemon/sources/pt/control.h"

namespace itrace {

PtControl::PtControl(RingClock& clock, RingSet& rings, LossLog& losses, State& state,
                     Poller& poller, const Jobs& jobs, Sequence& sequence)
    : clock_(clock), rings_(rings), losses_(losses), state_(state), jobs_(jobs) {
  rings.excuse_stopped_traces([this, &poller] { return held_since_ != 0 || poller.has_stopped(); });
  sequence.collecting.listen([this, &poller] {
    if (poller.take_stopped() && held_since_ == 0) held_since_ = clock_.now();
  });
  sequence.ended.listen([this] { hold_or_resume(); });
}

// While a trigger waits for memory, running on would overwrite what it wants.
void PtControl::hold_or_resume() {
  const std::vector<Group*> traces = rings_.groups(GroupKind::kPt);
  if (jobs_.trigger_waits()) {
    if (held_since_ == 0) held_since_ = clock_.now();
    for (const Group* group : traces) group->main().disable();
    return;
  }
  const std::uint64_t held = std::exchange(held_since_, 0);
  if (held == 0 || traces.empty()) return;
  std::uint64_t since = held;
  for (Group* group : traces) {
    const std::uint64_t stop = group->drain_trace_stops().origin.time;
    if (stop + Sequence::kFloodWindowNs > held) since = std::min(since, stop);
  }
  losses_.add(
      make_loss({"pt", {}, LossReason::kSnapshot, "stopped for a trigger"}, since, clock_.now()));
  for (const Group* group : traces) rings_.resume(*group);
}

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
