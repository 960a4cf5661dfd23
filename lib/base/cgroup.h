// What a cgroup path says about the processes in it.
#pragma once

#include <string>
#include <string_view>

namespace itrace {

struct CgroupNames {
  std::string unit;          // The innermost systemd service or scope.
  std::string container_id;  // Docker, containerd, CRI-O, Podman, LXC or systemd-nspawn.
  std::string pod_uid;       // Kubernetes.
};

CgroupNames cgroup_names(std::string_view path);

// The path that identifies a process, from the text of /proc/PID/cgroup. It prefers the unified
// hierarchy, and falls back to the legacy ones where that puts the process in its root.
std::string cgroup_of(std::string_view proc_text);

}  // namespace itrace
