#include "daemon/rings/ring_set.h"

#include <fmt/core.h>

#include <algorithm>
#include <thread>

#include "daemon/rings/gate.h"
#include "lib/base/log.h"

namespace itrace {

RingSet::RingSet(RingClock& clock, LossLog& losses, State& state, const EventKernel& kernel)
    : clock_(clock), losses_(losses), state_(state), kernel_(kernel) {
  state.saving.listen([this](state::Recorder& saved) {
    for (const Group* group : groups()) group->save(*saved.add_groups());
    saved.set_paused(paused_);
  });
  state.keeping.listen([this](std::vector<Keepsake>& items) {
    for (const Group* group : groups()) {
      for (const PerfEvent& event : group->events()) {
        items.push_back({event.id(), event.fd(), event.mapped_data_bytes(), event.aux_offset(),
                         event.aux().size()});
      }
    }
  });
}

bool RingSet::adopt(State::Inherited& left) {
  paused_ = left.saved.paused();
  for (const state::Group& saved : left.saved.groups()) {
    auto adopted = Group::adopt(saved, left.held, paused_);
    if (!adopted) {
      log::warn("cannot adopt a ring of CPU {}: {}", saved.cpu(), adopted.error().describe());
      losses_.add(make_loss(
          {"all", saved.cpu(), LossReason::kFreshStart, "a ring did not survive the restart"}, 0,
          clock_.now()));
      continue;
    }
    std::unique_ptr<Group>& group = *adopted;
    // A predecessor may have died with an event stopped or silenced.
    if (const PerfEvent* doorbell = group->find(EventRole::kDoorbell))
      doorbell->discard_output(false);
    group->check_fired();
    const Key key{group->kind(), group->cpu()};
    groups_[key] = std::move(group);
  }
  return !groups_.empty();
}

void RingSet::apply(Layout layout, Cpus cpus) {
  layout_ = std::move(layout);
  inspect(std::move(cpus), true);
}

void RingSet::inspect(Cpus cpus, bool thorough) {
  cpus_ = std::move(cpus);
  const std::uint64_t now = clock_.now();
  if (inspected_ns_ == 0) inspected_ns_ = now;
  for (const int cpu : cpus_.present) {
    if (cpus_.is_online(cpu)) continue;
    if (const Group* known = find(GroupKind::kSideband, cpu); known != nullptr && !known->dead) {
      losses_.begin({"all", cpu, LossReason::kCpuOffline, fmt::format("CPU {} was offline", cpu)},
                    now);
    }
  }
  find_stopped(rota_.take_turn(cpus_, thorough, now));
  close_unwanted();
  open_missing();
  inspected_ns_ = rota_.all_seen_since();
}

// Hotplug detaches a CPU's events for good, yet every ioctl on them still succeeds. Only their
// clocks give it away.
void RingSet::find_stopped(const std::vector<int>& cpus) {
  // Another thread may hold a trace at any moment, which is no fault.
  std::map<const Group*, std::optional<std::uint64_t>> holds;
  const auto was_held = [&](const Group* group) {
    return group->has_trace() && (!holds[group] || holds[group] != group->gate()->holds_so_far());
  };
  std::vector<Group*> suspects;
  for (const auto& [key, group] : groups_) {
    if (!cpus_.is_online(group->cpu())) group->dead = true;
    if (group->dead) continue;
    if (group->has_trace()) {
      group->gate()->last_stop();
      holds[group.get()] = group->gate()->holds_so_far();
    }
    if (!std::binary_search(cpus.begin(), cpus.end(), group->cpu())) continue;
    if (paused_ && group->is_source()) continue;
    if (!group->fired() && !group->advancing()) suspects.push_back(group.get());
  }
  std::erase_if(suspects, [&](Group* group) { return group->check_fired() || was_held(group); });
  if (suspects.empty()) return;

  std::vector<std::uint64_t> before;
  for (Group* group : suspects) {
    group->set_running(true);
    before.push_back(group->main().read().running_ns);
  }
  std::this_thread::sleep_for(std::chrono::milliseconds{15});  // Longer than the coarsest tick.
  const std::uint64_t now = clock_.now();
  for (std::size_t i = 0; i < suspects.size(); ++i) {
    Group& group = *suspects[i];
    if (was_held(&group)) continue;
    group.dead = group.main().read().running_ns == before[i] && !group.check_fired();
    const Group* sideband = find(GroupKind::kSideband, group.cpu());
    if (sideband != nullptr && sideband->dead) {
      // The whole CPU's events have gone, those of paused sources too.
      for (const auto& [key, other] : groups_) other->dead |= key.second == group.cpu();
      losses_.begin({"all", group.cpu(), LossReason::kCpuOffline,
                     fmt::format("CPU {} was offline", group.cpu())},
                    inspected_ns_);
      continue;
    }
    losses_.add(make_loss({name_of(group.kind()), group.cpu(), LossReason::kStalled,
                           group.dead ? "the event had stopped, and was opened anew"
                                      : "the event had stopped, and was restarted"},
                          inspected_ns_, now));
    if (group.kind() == GroupKind::kSideband) sideband_missed(inspected_ns_);
  }
}

const GroupSpec* RingSet::wanted(const Key& key) const {
  const auto part = layout_.parts.find(key.first);
  if (part == layout_.parts.end() || !withheld(key.first).empty()) {
    return nullptr;
  }
  const std::vector<int>& cpus = part->second.cpus;
  return std::binary_search(cpus.begin(), cpus.end(), key.second) ? &part->second.spec : nullptr;
}

void RingSet::close_unwanted() {
  std::vector<Key> leaving;
  std::vector<Group*> resized;
  for (const auto& [key, group] : groups_) {
    const GroupSpec* spec = wanted(key);
    const bool differs = spec != nullptr && !group->has_spec(*spec);
    if (spec == nullptr || differs || (group->dead && cpus_.is_online(key.second))) {
      leaving.push_back(key);
    }
    if (differs && group->is_source()) resized.push_back(group.get());
  }
  if (leaving.empty()) return;
  closing(resized);

  const std::uint64_t now = clock_.now();
  std::set<GroupKind> kinds;
  for (const Group* group : resized) kinds.insert(group->kind());
  std::vector<std::unique_ptr<Group>> closed;
  for (const Key& key : leaving) closed.push_back(std::move(groups_.extract(key).mapped()));
  changed();
  state_.persist();
  closed.clear();
  for (const GroupKind kind : kinds) {
    losses_.begin({name_of(kind),
                   {},
                   LossReason::kReconfigured,
                   "the rings were replaced; their history goes into a \"reconfigure\" snapshot"},
                  now);
  }
}

void RingSet::open_missing() {
  bool opened = false;
  bool sideband_opened = false;
  std::map<GroupKind, Error> failures;
  for (const auto& [kind, part] : layout_.parts) {
    for (const int cpu : part.cpus) {
      const Key key{kind, cpu};
      if (!cpus_.is_online(cpu) || groups_.contains(key) || wanted(key) == nullptr) continue;
      auto group = Group::open(kind, cpu, part.spec, clock_.now(), kernel_);
      if (!group) {
        if (group.error().code != ENODEV)
          failures.emplace(kind, group.error());  // Just went offline.
        continue;
      }
      (*group)->set_running(!paused_ || !(*group)->is_source());
      groups_[key] = std::move(*group);
      opened = true;
      sideband_opened |= kind == GroupKind::kSideband;
    }
  }
  const std::uint64_t now = clock_.now();
  std::set<GroupKind> kinds;
  for (const auto& [kind, part] : layout_.parts) kinds.insert(kind);
  for (const auto& [kind, absence] : layout_.absent) kinds.insert(kind);
  kinds.erase(GroupKind::kHandled);  // These two go by the name of kNotices.
  kinds.erase(GroupKind::kRepeats);
  for (const GroupKind kind : kinds) {
    losses_.end(name_of(kind), {}, LossReason::kReconfigured, now);
    if (const auto failed = failures.find(kind); failed != failures.end()) {
      losses_.begin({name_of(kind), {}, LossReason::kUnavailable, failed->second.describe()}, now);
    } else {
      losses_.end(name_of(kind), {}, LossReason::kUnavailable, now);
    }
  }
  failures_ = std::move(failures);
  if (!opened) return;
  for (const int cpu : cpus_.online) losses_.end("all", cpu, LossReason::kCpuOffline, now);
  changed();
  state_.persist();
  if (sideband_opened) sideband_missed(inspected_ns_);
}

void RingSet::set_paused(bool paused) {
  pausing(paused);
  paused_ = paused;
  for (const auto& [key, group] : groups_) group->set_running(!paused || !group->is_source());
}

void RingSet::withhold(GroupKind kind, LossReason reason, const std::string& detail) {
  withheld_[kind].insert(reason);
  if (layout_.parts.contains(kind))
    losses_.begin({name_of(kind), {}, reason, detail}, clock_.now());
  close_unwanted();
}

void RingSet::release(GroupKind kind, LossReason reason, Cpus cpus) {
  withheld_[kind].erase(reason);
  inspect(std::move(cpus), true);
  losses_.end(name_of(kind), {}, reason, clock_.now());
}

std::set<LossReason> RingSet::withheld(GroupKind kind) const {
  const auto found = withheld_.find(kind);
  return found != withheld_.end() ? found->second : std::set<LossReason>{};
}

Group* RingSet::find(GroupKind kind, int cpu) const {
  const auto found = groups_.find({kind, cpu});
  return found == groups_.end() ? nullptr : found->second.get();
}

std::vector<Group*> RingSet::groups() const {
  std::vector<Group*> all;
  for (const auto& [key, group] : groups_) all.push_back(group.get());
  return all;
}

std::vector<Group*> RingSet::groups(GroupKind kind) const {
  std::vector<Group*> some = groups();
  std::erase_if(some, [&](const Group* group) { return group->kind() != kind; });
  return some;
}

std::map<int, int> RingSet::bpf_outputs(GroupKind kind) const {
  std::map<int, int> outputs;
  for (const Group* group : groups(kind)) {
    if (is_bpf_output(group->main().spec().attr)) outputs[group->cpu()] = group->main().fd();
  }
  return outputs;
}

const Error* RingSet::failure(GroupKind kind) const {
  const auto found = failures_.find(kind);
  return found == failures_.end() ? nullptr : &found->second;
}

std::uint64_t RingSet::mapped_bytes() const {
  std::uint64_t total = 0;
  for (const auto& [key, group] : groups_) total += group->mapped_bytes();
  return total;
}

}  // namespace itrace
