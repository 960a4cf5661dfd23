// The pods of containers, by the cgroups that they run in. It does no I/O.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <utility>

#include "itrace/state/state.pb.h"
#include "lib/base/pod.h"

namespace itrace {

class PodTable {
 public:
  // Beyond it, the oldest that no process has is forgotten.
  static constexpr std::size_t kMaxContainers = 4096;

  // Null if it is no pod's, or not known yet. The latter's container is then among take_unknown().
  std::shared_ptr<const Pod> find(std::string_view cgroup);
  std::set<std::string> take_unknown() { return std::exchange(unknown_, {}); }
  void add(const state::Change::Pod& pod);
  void checkpoint(const std::function<void(const state::Change&)>& emit) const;

 private:
  std::map<std::string, std::shared_ptr<const Pod>> pods_;  // By container id.
  std::deque<std::string> order_;
  std::set<std::string> unknown_;
};

}  // namespace itrace
