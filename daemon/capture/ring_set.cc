#include "daemon/capture/ring_set.h"

#include <fmt/core.h>

#include <algorithm>
#include <thread>

#include "daemon/capture/losses.h"
#include "lib/base/log.h"

namespace itrace {

void RingSet::adopt(Group group) {
  // A predecessor may have died with an event stopped or silenced.
  if (const PerfEvent* doorbell = group.find(EventRole::kDoorbell)) doorbell->discard_output(false);
  group.check_fired();
  const Key key{group.kind(), group.cpu()};
  groups_[key] = std::make_unique<Group>(std::move(group));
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
      losses_.begin({"all", cpu, "cpu_offline", fmt::format("CPU {} was offline", cpu)}, now);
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
  std::vector<Group*> suspects;
  for (const auto& [key, group] : groups_) {
    if (!cpus_.is_online(group->cpu())) group->dead = true;
    if (group->dead) continue;
    if (group->kind() == GroupKind::kPt) group->drain_trace_stops();
    if (!std::binary_search(cpus.begin(), cpus.end(), group->cpu())) continue;
    if (paused_ && is_source(group->kind())) continue;
    if (!group->fired() && !group->advancing()) suspects.push_back(group.get());
  }
  // Not stalled: frozen by a crash, or PT stopped on account of one.
  std::erase_if(suspects, [&](Group* group) {
    return group->check_fired() || (hooks_.pt_is_held() && group->kind() == GroupKind::kPt);
  });
  if (suspects.empty()) return;

  std::vector<std::uint64_t> before;
  for (const Group* group : suspects) {
    group->set_running(true);
    before.push_back(group->main().read().running_ns);
  }
  std::this_thread::sleep_for(std::chrono::milliseconds{15});  // Longer than the coarsest tick.
  const std::uint64_t now = clock_.now();
  for (std::size_t i = 0; i < suspects.size(); ++i) {
    Group& group = *suspects[i];
    group.dead = group.main().read().running_ns == before[i] && !group.check_fired();
    const Group* sideband = find(GroupKind::kSideband, group.cpu());
    if (sideband != nullptr && sideband->dead) {
      // The whole CPU's events have gone, those of paused sources too.
      for (const auto& [key, other] : groups_) other->dead |= key.second == group.cpu();
      losses_.begin(
          {"all", group.cpu(), "cpu_offline", fmt::format("CPU {} was offline", group.cpu())},
          inspected_ns_);
      continue;
    }
    losses_.add(make_loss({name_of(group.kind()), group.cpu(), "stalled",
                           group.dead ? "the event had stopped, and was opened anew"
                                      : "the event had stopped, and was restarted"},
                          inspected_ns_, now));
    if (group.kind() == GroupKind::kSideband) hooks_.sideband_missed(inspected_ns_);
  }
}

const GroupSpec* RingSet::wanted(const Key& key) const {
  const auto part = layout_.parts.find(key.first);
  if (part == layout_.parts.end() || (key.first == GroupKind::kPt && !pt_withheld_.empty())) {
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
    if (differs && is_source(key.first)) resized.push_back(group.get());
  }
  if (leaving.empty()) return;
  hooks_.before_close(resized);

  const std::uint64_t now = clock_.now();
  std::set<GroupKind> kinds;
  for (const Group* group : resized) kinds.insert(group->kind());
  std::vector<std::unique_ptr<Group>> closing;
  for (const Key& key : leaving) closing.push_back(std::move(groups_.extract(key).mapped()));
  hooks_.changed();
  closing.clear();
  for (const GroupKind kind : kinds) {
    losses_.begin({name_of(kind),
                   {},
                   "reconfigured",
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
      auto group = Group::open(kind, cpu, part.spec, clock_.now());
      if (!group) {
        if (group.error().code != ENODEV)
          failures.emplace(kind, group.error());  // Just went offline.
        continue;
      }
      group->set_running(!paused_ || !is_source(kind));
      groups_[key] = std::make_unique<Group>(std::move(*group));
      opened = true;
      sideband_opened |= kind == GroupKind::kSideband;
    }
  }
  const std::uint64_t now = clock_.now();
  for (const GroupKind kind : {GroupKind::kSideband, GroupKind::kNotices, GroupKind::kScheduler,
                               GroupKind::kSampling, GroupKind::kPt, GroupKind::kDumps}) {
    losses_.end(name_of(kind), {}, "reconfigured", now);
    if (const auto failed = failures.find(kind); failed != failures.end()) {
      losses_.begin({name_of(kind), {}, "unavailable", failed->second.describe()}, now);
    } else {
      losses_.end(name_of(kind), {}, "unavailable", now);
    }
  }
  failures_ = std::move(failures);
  if (!opened) return;
  for (const int cpu : cpus_.online) losses_.end("all", cpu, "cpu_offline", now);
  hooks_.changed();
  if (sideband_opened) hooks_.sideband_missed(inspected_ns_);
}

void RingSet::set_paused(bool paused) {
  paused_ = paused;
  for (const auto& [key, group] : groups_) group->set_running(!paused || !is_source(key.first));
}

void RingSet::withhold_pt(const std::string& reason, const std::string& detail) {
  pt_withheld_.insert(reason);
  if (layout_.parts.contains(GroupKind::kPt)) {
    losses_.begin({"pt", {}, reason, detail}, clock_.now());
  }
  close_unwanted();
}

void RingSet::release_pt(const std::string& reason) {
  pt_withheld_.erase(reason);
  inspect(Cpus::read(), true);
  losses_.end("pt", {}, reason, clock_.now());
}

void RingSet::resume(const Group& group) const {
  if (!paused_) group.start();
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
