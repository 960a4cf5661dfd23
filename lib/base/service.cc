#include "lib/base/service.h"

#include "lib/base/cgroup.h"
#include "lib/base/text.h"

namespace itrace {
namespace {

// A scope is always made for the occasion. So are "run-u7.service" and the instances that a socket
// starts for each connection, "sshd@3-10.0.0.1:22-10.0.0.2:5000.service".
std::string lasting_name(const std::string& unit) {
  if (!unit.ends_with(".service") || unit.starts_with("run-")) return {};
  const auto at = unit.find('@');
  const auto serial_end = unit.find_first_not_of("0123456789", at + 1);
  const bool per_connection =
      at != std::string::npos && serial_end > at + 1 && unit[serial_end] == '-';
  return per_connection ? unit.substr(0, at + 1) + ".service" : unit;
}

}  // namespace

Service service_of(const Subject& subject) {
  const CgroupNames names = cgroup_names(subject.cgroup);
  std::string place =
      lasting_name(names.inner_units.empty() ? names.unit : names.inner_units.back());
  if (const Pod& pod = subject.pod; !pod.name.empty()) {
    place = "pod " + join({pod.space, pod.workload(), pod.container}, "/");
  } else if (!names.pod_uid.empty()) {
    place = "pod " + names.pod_uid;
  } else if (!names.container_id.empty()) {
    // LXC and nspawn give names that last; the others give a fresh hex id.
    place = from_hex(names.container_id) ? "container" : "container " + names.container_id;
  }
  // Users choose the names in their own sessions and managers, so those never stand for another's.
  const bool is_system = !place.empty() && !subject.cgroup.starts_with("/user.slice/");
  const std::uint32_t user = is_system ? 0 : subject.uid.value_or(0);
  if (user != 0) place = "uid " + std::to_string(user) + (place.empty() ? "" : " " + place);
  const std::string& program = subject.exe.empty() ? subject.comm : subject.exe;
  return {valid_utf8(place.empty() ? program : place + ": " + program), user};
}

}  // namespace itrace
