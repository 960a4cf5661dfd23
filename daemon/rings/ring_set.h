// All groups on all CPUs: brings them in line with a layout, and keeps them so. Loop thread only.
#pragma once

#include <map>
#include <memory>
#include <set>

#include "daemon/rings/clock.h"
#include "daemon/rings/layout.h"
#include "daemon/rings/losses.h"
#include "daemon/rings/rota.h"

namespace itrace {

class RingSet {
 public:
  RingSet(RingClock& clock, LossLog& losses, State& state,
          const EventKernel& kernel = EventKernel::real());

  // Before the first apply().  False if there was none to adopt.
  bool adopt(State::Inherited& left);

  // Replaces the groups that differ from `layout`, and opens those that are missing.
  void apply(Layout layout, Cpus cpus);
  // Follows hotplug, revives or replaces events that have stopped, and tries again where opening
  // failed. Unless `thorough`, only the CPUs whose turn it is are interrupted.
  void inspect(Cpus cpus, bool thorough);

  // Starts or stops every source.
  void set_paused(bool paused);
  // Closes a kind's groups for a reason, until no reason is left.
  void withhold(GroupKind kind, LossReason reason, const std::string& detail);
  void release(GroupKind kind, LossReason reason, Cpus cpus);

  // Null if there is none.
  Group* find(GroupKind kind, int cpu) const;
  std::vector<Group*> groups() const;
  std::vector<Group*> groups(GroupKind kind) const;
  // By CPU, the descriptors of a kind's events that BPF writes to.
  std::map<int, int> bpf_outputs(GroupKind kind) const;
  const Layout& layout() const { return layout_; }
  const Cpus& cpus() const { return cpus_; }
  bool paused() const { return paused_; }
  std::set<LossReason> withheld(GroupKind kind) const;
  // Why the latest attempt to open a group of this kind failed; null if none did.
  const Error* failure(GroupKind kind) const;
  std::uint64_t mapped_bytes() const;

  // These groups are about to be closed. The argument has the sources among them that a new
  // configuration replaces, whose history should be saved.
  Signal<const std::vector<Group*>&> closing;
  // The sources are about to be stopped, or else started.
  Signal<bool> pausing;
  // The set of groups has changed. Those that have left it are destroyed afterwards.
  Signal<> changed;
  // Sideband from this time on may have been missed.
  Signal<std::uint64_t> sideband_missed;

 private:
  using Key = std::pair<GroupKind, int>;

  const GroupSpec* wanted(const Key& key) const;
  void close_unwanted();
  void open_missing();
  void find_stopped(const std::vector<int>& cpus);

  RingClock& clock_;
  LossLog& losses_;
  State& state_;
  const EventKernel& kernel_;

  Layout layout_;
  Cpus cpus_;
  std::map<Key, std::unique_ptr<Group>> groups_;
  std::map<GroupKind, Error> failures_;
  std::map<GroupKind, std::set<LossReason>> withheld_;
  bool paused_ = false;
  Rota rota_;
  std::uint64_t inspected_ns_ = 0;  // All was well then.
};

}  // namespace itrace
