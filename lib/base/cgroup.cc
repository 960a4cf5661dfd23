#include "lib/base/cgroup.h"

#include <algorithm>
#include <array>

#include "lib/base/text.h"

namespace itrace {
namespace {

constexpr std::size_t kContainerIdLength = 64;
constexpr std::size_t kUuidLength = 36;

// "ID", "docker-ID.scope" or "slice:cri-containerd:ID".
std::string_view container_in(std::string_view part) {
  if (part.starts_with("lxc.payload.")) return part.substr(12);
  if (part.starts_with("systemd-nspawn@") && part.ends_with(".service")) {
    return part.substr(15, part.size() - 15 - 8);
  }
  if (part.find("conmon") != std::string_view::npos) return {};  // The monitor, not the payload.
  if (part.ends_with(".scope")) part.remove_suffix(6);
  part.remove_prefix(part.find_last_of("-:") + 1);
  return part.size() == kContainerIdLength && from_hex(part) ? part : std::string_view{};
}

// "podUUID", or "kubepods-burstable-podUUID.slice" with underscores for the dashes.
std::string pod_in(std::string_view part) {
  const auto at = part.rfind("pod");
  if (at == std::string_view::npos) return {};
  std::string uid{part.substr(at + 3)};
  uid.resize(std::min(uid.size(), uid.find_first_not_of("0123456789abcdef-_")));
  std::replace(uid.begin(), uid.end(), '_', '-');
  return uid.size() == kUuidLength || uid.size() == 32 ? uid : std::string{};
}

}  // namespace

bool is_unit_name(std::string_view name) {
  constexpr std::array kTypes{".service", ".scope", ".socket", ".mount", ".swap"};
  return std::any_of(kTypes.begin(), kTypes.end(),
                     [&](const char* type) { return name.ends_with(type); });
}

CgroupNames cgroup_names(std::string_view path) {
  CgroupNames names;
  for (const std::string_view part : split(path, '/')) {
    // What lies below a container is the container's own business.
    if (!names.container_id.empty()) break;
    if (names.unit.empty()) {
      if (is_unit_name(part)) names.unit = part;
      if (part.ends_with(".slice")) names.slices.emplace_back(part);
    } else if (is_unit_name(part)) {
      names.inner_units.emplace_back(part);
    }
    if (std::string uid = pod_in(part); !uid.empty()) names.pod_uid = std::move(uid);
    names.container_id = container_in(part);
  }
  return names;
}

std::string cgroup_of(std::string_view proc_text) {
  std::string_view legacy = "/";
  for (const std::string_view line : split(proc_text, '\n')) {
    const auto colon = line.find(':', line.find(':') + 1);
    if (colon == std::string_view::npos) continue;
    const std::string_view path = line.substr(colon + 1);
    if (path == "/") continue;
    if (line.starts_with("0::")) return std::string{path};
    if (line.substr(0, colon).ends_with("name=systemd")) legacy = path;
  }
  return std::string{legacy};
}

bool is_within(std::string_view path, std::string_view cgroup) {
  return path.starts_with(cgroup) && (path.size() == cgroup.size() || path[cgroup.size()] == '/');
}

}  // namespace itrace
