// All groups on all CPUs: brings them in line with a layout, and keeps them so. Loop thread only.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>

#include "daemon/capture/clock.h"
#include "daemon/capture/layout.h"
#include "daemon/capture/rota.h"

namespace itrace {

class LossLog;

class RingSet {
 public:
  struct Hooks {
    // These groups are about to be closed. `resized` are the sources among them that a new
    // configuration replaces, whose history should be saved.
    std::function<void(const std::vector<Group*>& resized)> before_close;
    // The set of groups has changed. Those that have left it are destroyed on return.
    std::function<void()> changed;
    // Sideband from this time on may have been missed.
    std::function<void(std::uint64_t since_ns)> sideband_missed;
    // Whether PT is stopped on purpose, for a trigger.
    std::function<bool()> pt_is_held;
  };

  RingSet(PerfClock& clock, LossLog& losses, Hooks hooks)
      : clock_(clock), losses_(losses), hooks_(std::move(hooks)) {}

  // Before the first apply().
  void adopt(Group group);

  // Replaces the groups that differ from `layout`, and opens those that are missing.
  void apply(Layout layout, Cpus cpus);
  // Follows hotplug, revives or replaces events that have stopped, and tries again where opening
  // failed. Unless `thorough`, only the CPUs whose turn it is are interrupted.
  void inspect(Cpus cpus, bool thorough);

  // Starts or stops every source.
  void set_paused(bool paused);
  // At start-up: notes that the last daemon was paused, and touches no event.
  void keep_paused(bool paused) { paused_ = paused; }
  // Closes PT for a reason, such as "lent", until no reason is left.
  void withhold_pt(const std::string& reason, const std::string& detail);
  void release_pt(const std::string& reason);
  // Lets PT run again after a stop, unless recording is paused.
  void resume(const Group& group) const;

  // Null if there is none.
  Group* find(GroupKind kind, int cpu) const;
  std::vector<Group*> groups() const;
  std::vector<Group*> groups(GroupKind kind) const;
  const Layout& layout() const { return layout_; }
  const Cpus& cpus() const { return cpus_; }
  bool paused() const { return paused_; }
  const std::set<std::string>& pt_withheld() const { return pt_withheld_; }
  // Why the latest attempt to open a group of this kind failed; null if none did.
  const Error* failure(GroupKind kind) const;
  std::uint64_t mapped_bytes() const;

 private:
  using Key = std::pair<GroupKind, int>;

  const GroupSpec* wanted(const Key& key) const;
  void close_unwanted();
  void open_missing();
  void find_stopped(const std::vector<int>& cpus);

  PerfClock& clock_;
  LossLog& losses_;
  Hooks hooks_;
  Layout layout_;
  Cpus cpus_;
  std::map<Key, std::unique_ptr<Group>> groups_;
  std::map<GroupKind, Error> failures_;
  std::set<std::string> pt_withheld_;
  bool paused_ = false;
  Rota rota_;
  std::uint64_t inspected_ns_ = 0;  // All was well then.
};

}  // namespace itrace
