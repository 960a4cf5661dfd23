#include "daemon/process/pod_finder.h"

#include <nlohmann/json.hpp>

#include "lib/base/input_file.h"
#include "lib/base/text.h"
#include "lib/base/units.h"

namespace itrace {
namespace {

// It holds the container's environment, which the kernel limits to less.
constexpr std::size_t kLargestBundle = 4 * kMiB;
constexpr std::size_t kLongestName = 512;

bool read_pod(const std::string& path, state::Change::Pod& pod) {
  const auto text = open_regular_file(path).and_then(
      [](const UniqueFd& file) { return read_all(file.get(), kLargestBundle); });
  if (!text) return false;
  const auto bundle = nlohmann::json::parse(*text, nullptr, false);
  if (!bundle.contains("annotations")) return false;
  const nlohmann::json& notes = bundle["annotations"];
  // CRI-O passes a pod's own annotations on, and those could pose as containerd's.
  const bool is_crio = notes.contains("io.kubernetes.cri-o.ContainerType");
  const auto note = [&](const char* containerd, const char* crio) {
    const auto found = notes.find(std::string{"io.kubernetes."} + (is_crio ? crio : containerd));
    if (found == notes.end() || !found->is_string()) return std::string{};
    return valid_utf8(found->get<std::string>().substr(0, kLongestName));
  };
  pod.set_name(note("cri.sandbox-name", "pod.name"));
  pod.set_space(note("cri.sandbox-namespace", "pod.namespace"));
  pod.set_container(note("cri.container-name", "container.name"));
  pod.set_image(note("cri.image-name", "cri-o.ImageName"));
  return !pod.name().empty();
}

}  // namespace

void PodFinder::configure(std::vector<std::string> bundles) {
  if (std::exchange(bundles_, std::move(bundles)) == bundles_) return;
  for (const auto& [pid, programs] : journal_.processes().by_pid) {
    if (programs.back().cgroup) journal_.table().pods().find(*programs.back().cgroup);
  }
  look_for_unknown();
}

void PodFinder::look_for_unknown() {
  for (const std::string& id : journal_.table().pods().take_unknown()) {
    state::Change change;
    change.mutable_pod()->set_container_id(id);
    for (std::string path : bundles_) {
      if (!read_pod(path.replace(path.find('*'), 1, id), *change.mutable_pod())) continue;
      journal_.commit(change);
      break;
    }
  }
}

}  // namespace itrace
