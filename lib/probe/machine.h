// Facts about the machine, from sysfs, tracefs and CPUID.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "lib/base/fd.h"

namespace itrace {

namespace v1 {
class Host;
}

// A small file without its surrounding white space; empty if it cannot be read.
std::string read_line(const std::string& path);

struct Cpus {
  std::vector<int> present;
  std::vector<int> online;
  std::vector<int> isolated;  // isolcpus or nohz_full: somebody wants them left alone.

  static Cpus read();
  bool is_online(int cpu) const;
  bool is_isolated(int cpu) const;
  bool operator==(const Cpus&) const = default;
};

std::uint64_t physical_memory();
void describe_host(v1::Host& host);

struct Tracepoint {
  std::uint64_t id = 0;
  std::map<std::string, std::size_t, std::less<>> offsets;  // Of the fields in a raw sample.

  // The field's value, or zero if there is no such field.
  template <typename T>
  T field(Bytes raw, std::string_view name) const {
    const auto found = offsets.find(name);
    return found == offsets.end() ? T{} : load<T>(raw, found->second);
  }
};

struct Tracepoints {
  Result<Tracepoint> signal_deliver;
  Result<Tracepoint> oom_victim;
  // Samples of these two give the cgroup of a process too short-lived to be looked up in /proc.
  std::vector<std::uint64_t> cgroup_witnesses;
  bool listed = false;  // tracefs can be read.

  // Mounts a private tracefs where the machine has none mounted.
  static Tracepoints discover();
};

// The type of uprobe events, if the kernel has them.
std::optional<std::uint32_t> uprobe_type();

// Whether PERF_SAMPLE_CGROUP names cgroups of the unified hierarchy, and where that is mounted.
std::optional<std::string> perf_cgroup_root();

// A socket that becomes readable at each kernel uevent, which is how CPU hotplug is announced.
Result<UniqueFd> open_uevents();
// Reads what has arrived, and tells whether any of it was about a CPU.
bool drain_cpu_uevents(int socket);

}  // namespace itrace
