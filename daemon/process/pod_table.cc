#include "daemon/process/pod_table.h"

#include <algorithm>

#include "lib/base/cgroup.h"
#include "lib/base/text.h"

namespace itrace {

std::shared_ptr<const Pod> PodTable::find(std::string_view cgroup) {
  // A user can give a cgroup of their own any name.
  if (cgroup.find("pod") == std::string_view::npos || cgroup.starts_with("/user.slice/"))
    return nullptr;
  const CgroupNames names = cgroup_names(cgroup);
  if (names.pod_uid.empty() || !from_hex(names.container_id) || names.container_id.empty())
    return nullptr;
  if (const auto known = pods_.find(names.container_id); known != pods_.end()) return known->second;
  if (unknown_.size() < kMaxContainers) unknown_.insert(names.container_id);
  return nullptr;
}

void PodTable::add(const state::Change::Pod& pod) {
  unknown_.erase(pod.container_id());
  if (pods_.contains(pod.container_id())) return;
  if (pods_.size() == kMaxContainers) {
    auto oldest = std::ranges::find_if(
        order_, [&](const std::string& id) { return pods_.at(id).use_count() == 1; });
    if (oldest == order_.end()) oldest = order_.begin();
    pods_.erase(*oldest);
    order_.erase(oldest);
  }
  pods_[pod.container_id()] =
      std::make_shared<const Pod>(Pod{pod.name(), pod.space(), pod.container(), pod.image()});
  order_.push_back(pod.container_id());
}

void PodTable::checkpoint(const std::function<void(const state::Change&)>& emit) const {
  state::Change change;
  state::Change::Pod& saved = *change.mutable_pod();
  for (const std::string& id : order_) {
    const Pod& pod = *pods_.at(id);
    saved.set_container_id(id);
    saved.set_name(pod.name);
    saved.set_space(pod.space);
    saved.set_container(pod.container);
    saved.set_image(pod.image);
    emit(change);
  }
}

}  // namespace itrace
