// What a cgroup path says about the processes in it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace itrace {

struct CgroupNames {
  // The system's service or scope, as in the journal. Whatever lies below it is that unit's to
  // name.
  std::string unit;
  std::vector<std::string> slices;       // Those around `unit`.
  std::vector<std::string> inner_units;  // Below `unit`, as a user's own are. Outermost first.
  std::string container_id;  // Docker, containerd, CRI-O, Podman, LXC or systemd-nspawn.
  std::string pod_uid;       // Kubernetes.
};

// Whether `name` ends like a unit that has processes of its own.
bool is_unit_name(std::string_view name);

CgroupNames cgroup_names(std::string_view path);

// The path that identifies a process, from the text of /proc/PID/cgroup. It prefers the unified
// hierarchy, and falls back to the legacy ones where that puts the process in its root.
std::string cgroup_of(std::string_view proc_text);

// Whether `path` is `cgroup` or lies below it. Nothing lies below "/", which is no service.
bool is_within(std::string_view path, std::string_view cgroup);

}  // namespace itrace
