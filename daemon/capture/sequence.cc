#include "daemon/capture/sequence.h"

#include <algorithm>

namespace itrace {
namespace {

using namespace std::chrono_literals;

constexpr auto kFloodDelay = 10ms;
// A crash loop would keep its CPU frozen, and so without anybody else's history. Beyond this share
// of the time the CPU records through crashes, until the share is whole again.
constexpr std::uint64_t kFreezeBurstNs = 50'000'000;
constexpr Budget kFreezeShare{50, kFreezeBurstNs};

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
      flood_timer_(loop),
      arm_timer_(loop) {
  poller.notices_came.listen([this] { on_notices(); });
  jobs.ready.listen([this] { run_soon(); });
  queue.ended.listen([this] {
    rearm();
    run_soon();
  });
  rings.closing.listen([this](const std::vector<Group*>& resized) {
    run(true);
    queue_.rescue(resized);
  });
}

void Sequence::run(bool force_copy) {
  timer_.cancel();
  collecting();
  collected();
  queue_.copy(force_copy);
  rearm();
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
  const bool crowded = std::ranges::any_of(rings_.groups(), [](const Group* group) {
    return (group->kind() == GroupKind::kNotices || group->kind() == GroupKind::kRepeats) &&
           group->main().head() - group->main().tail() > group->main().data().size() / 4;
  });
  if (!flooded) return run();
  crowded ? run() : run_in_a_batch();
  flood_timer_.start(Duration{kFloodWindowNs}, [this] { poller_.set_flooded(false); });
}

bool Sequence::may_thaw(const Group& group) {
  const int cpu = group.cpu();
  if (jobs_.awaits_copy(cpu)) {
    wanted_.insert({group.kind(), cpu});
    return false;
  }
  // An unread notice may be the very one that froze it. It brings us back here.
  return group.frozen_at_ns != 0 ||
         !(has_unread(rings_.find(GroupKind::kNotices, cpu)) ||
           has_unread(rings_.find(GroupKind::kRepeats, cpu)) ||
           (group.has_trace() && has_unread(rings_.find(GroupKind::kHandled, cpu))));
}

bool Sequence::can_afford(const Group& group, std::uint64_t since_ns, std::uint64_t now_ns) {
  const Key key{group.kind(), group.cpu()};
  if (wanted_.erase(key) != 0) return true;
  Budget& waste = waste_.try_emplace(key, kFreezeShare).first->second;
  const bool had_room = waste.has_room(now_ns);
  // A longer one is the daemon's fault, and not that of a storm.
  waste.spend(std::min(now_ns - since_ns, kFreezeBurstNs), now_ns);
  return had_room;
}

void Sequence::rearm() {
  std::vector<Group*> groups = rings_.groups();
  std::erase_if(groups, [](const Group* group) { return !group->fired() && !group->unarmed; });
  if (groups.empty()) return;
  const std::uint64_t now = clock_.now();
  std::uint64_t next = UINT64_MAX;
  std::vector<Group*> disarmed;
  bool any = false;
  for (Group* group : groups) {
    if (group->fired()) {
      if (!may_thaw(*group)) continue;
      const std::uint64_t since = group->frozen_at_ns != 0 ? group->frozen_at_ns : now;
      losses_.add(make_loss({name_of(group->kind()), group->cpu(), LossReason::kFrozen,
                             "frozen by a crash until that was saved"},
                            since, now));
      group->unarmed = !can_afford(*group, since, now);
      if (group->unarmed) disarmed.push_back(group);
    }
    const auto waste = waste_.find({group->kind(), group->cpu()});
    if (group->unarmed && waste != waste_.end() && waste->second.repaid_ns() > now) {
      next = std::min(next, waste->second.repaid_ns());
      continue;
    }
    group->unarmed = false;
    group->rearm();
    any = true;
  }
  // A successor must never take a leader that has no limit for an armed one.
  if (any || !disarmed.empty()) state_.persist();
  for (Group* group : disarmed) group->rearm();
  if (next != UINT64_MAX) arm_timer_.start(Duration{next - now}, [this] { rearm(); });
}

}  // namespace itrace
