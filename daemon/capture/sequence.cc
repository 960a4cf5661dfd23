#include "daemon/capture/sequence.h"

namespace itrace {
namespace {

using namespace std::chrono_literals;

constexpr auto kFloodDelay = 10ms;

bool has_unread(const Group* group) { return group != nullptr && group->has_unread(); }

}  // namespace

Sequence::Sequence(Loop& loop, RingClock& clock, RingSet& rings, LossLog& losses, State& state,
                   Poller& poller, Jobs& jobs, CopyQueue& queue)
    : clock_(clock),
      rings_(rings),
      losses_(losses),
      state_(state),
      poller_(poller),
      jobs_(jobs),
      queue_(queue),
      timer_(loop),
      flood_timer_(loop) {
  poller.notices_came.listen([this] { on_notices(); });
  jobs.ready.listen([this] { run_soon(); });
  rings.closing.listen([this](const std::vector<Group*>& resized) {
    run(true);
    queue_.rescue(resized);
  });
}

void Sequence::run(bool force_copy) {
  timer_.cancel();
  collecting();
  queue_.copy(force_copy);
  rearm();
  ended();
}

void Sequence::run_soon() {
  timer_.start(0s, [this] { run(); });
}

void Sequence::run_in_a_batch() {
  if (!timer_.pending()) timer_.start(kFloodDelay, [this] { run(); });
}

void Sequence::on_notices() {
  if (const std::uint64_t now = clock_.now(); now - flood_began_ns_ > kFloodWindowNs) {
    flood_began_ns_ = now;
    flood_wakeups_ = 0;
  }
  const bool flooded = ++flood_wakeups_ > kFloodWakeups;
  poller_.set_flooded(flooded);
  if (!flooded) return run();
  run_in_a_batch();
  flood_timer_.start(Duration{kFloodWindowNs}, [this] { poller_.set_flooded(false); });
}

void Sequence::rearm() {
  bool any = false;
  for (Group* group : rings_.groups()) {
    const int cpu = group->cpu();
    // An unread notice may be the very one that froze it. It brings us back here.
    if (!group->fired() || jobs_.awaits_copy(cpu) ||
        has_unread(rings_.find(GroupKind::kNotices, cpu)) ||
        (group->has_trace() && has_unread(rings_.find(GroupKind::kHandled, cpu)))) {
      continue;
    }
    const std::uint64_t now = clock_.now();
    losses_.add(make_loss({name_of(group->kind()), cpu, LossReason::kFrozen,
                           "frozen by a crash until that was saved"},
                          group->frozen_at_ns != 0 ? group->frozen_at_ns : now, now));
    group->rearm();
    any = true;
  }
  if (any) state_.persist();
}

}  // namespace itrace
