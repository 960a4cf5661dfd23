#include "lib/probe/machine.h"

#include <cpuid.h>
#include <fmt/core.h>
#include <linux/magic.h>
#include <linux/netlink.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/statfs.h>
#include <sys/utsname.h>

#include <algorithm>
#include <array>

#include "itrace/v1/snapshot.pb.h"
#include "lib/base/text.h"
#include "lib/base/units.h"
#include "lib/base/version.h"

namespace itrace {
namespace {

std::vector<int> cpu_list(const std::string& name) {
  return parse_cpu_list(read_line("/sys/devices/system/cpu/" + name)).value_or(std::vector<int>{});
}

std::string cpuid_text() {
  std::array<unsigned, 3> vendor{};
  unsigned version = 0;
  unsigned unused = 0;
  __get_cpuid(0, &unused, vendor.data(), &vendor[2], &vendor[1]);
  __get_cpuid(1, &version, &unused, &unused, &unused);
  unsigned family = version >> 8 & 0xf;
  unsigned model = version >> 4 & 0xf;
  if (family == 0xf) family += version >> 20 & 0xff;
  if (family >= 6) model += (version >> 16 & 0xf) << 4;
  return fmt::format("{},{},{},{}", text_of(object_bytes(vendor)), family, model, version & 0xf);
}

bool is_file_system(const char* path, long magic) {
  struct statfs status {};
  return ::statfs(path, &status) == 0 && status.f_type == magic;
}

Result<UniqueFd> open_tracefs() {
  for (const char* path : {"/sys/kernel/tracing", "/sys/kernel/debug/tracing"}) {
    if (is_file_system(path, TRACEFS_MAGIC)) return open_file(path, O_PATH | O_DIRECTORY);
  }
  // A mount that is attached nowhere, and goes with its descriptor.
  const UniqueFd context{::fsopen("tracefs", FSOPEN_CLOEXEC)};
  if (context && ::fsconfig(context.get(), FSCONFIG_CMD_CREATE, nullptr, nullptr, 0) == 0) {
    if (UniqueFd root{::fsmount(context.get(), FSMOUNT_CLOEXEC, MOUNT_ATTR_RDONLY)}) return root;
  }
  return fail_errno(errno, "tracefs is not mounted, and mounting it failed",
                    "mount -t tracefs tracefs /sys/kernel/tracing");
}

// A format file has a line "ID: 233", and lines like "field:int sig;\toffset:8;\tsize:4;".
Result<Tracepoint> read_tracepoint(const Result<UniqueFd>& tracefs, const std::string& name) {
  if (!tracefs) return fail(tracefs.error());
  ITRACE_TRY(format, read_file("events/" + name + "/format", 64 * kKiB, tracefs->get()));
  Tracepoint tracepoint;
  for (const std::string_view line : split(format, '\n')) {
    if (line.starts_with("ID:")) {
      tracepoint.id = parse_number<std::uint64_t>(trim(line.substr(3))).value_or(0);
    }
    const auto parts = split(trim(line), ';');
    if (parts.size() < 2 || !parts[0].starts_with("field:")) continue;
    if (const auto offset = parse_number<std::size_t>(parts[1].substr(parts[1].find(':') + 1))) {
      tracepoint.offsets.emplace(parts[0].substr(parts[0].rfind(' ') + 1), *offset);
    }
  }
  if (tracepoint.id == 0) return fail(EPROTO, "the tracepoint " + name + " has no id");
  return tracepoint;
}

}  // namespace

std::string read_line(const std::string& path) {
  return std::string{trim(read_file(path).value_or(std::string{}))};
}

Cpus Cpus::read() {
  Cpus cpus{cpu_list("present"), cpu_list("online"), cpu_list("isolated")};
  for (const int cpu : cpu_list("nohz_full")) cpus.isolated.push_back(cpu);
  std::sort(cpus.isolated.begin(), cpus.isolated.end());
  if (cpus.online.empty()) {  // No sysfs.
    for (int cpu = 0; cpu < ::sysconf(_SC_NPROCESSORS_ONLN); ++cpu) cpus.online.push_back(cpu);
  }
  if (cpus.present.empty()) cpus.present = cpus.online;
  return cpus;
}

bool Cpus::is_online(int cpu) const {
  return std::binary_search(online.begin(), online.end(), cpu);
}

bool Cpus::is_isolated(int cpu) const {
  return std::binary_search(isolated.begin(), isolated.end(), cpu);
}

std::uint64_t physical_memory() {
  return static_cast<std::uint64_t>(::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE));
}

void describe_host(v1::Host& host) {
  static const std::string boot_id = read_line("/proc/sys/kernel/random/boot_id");
  static const std::string cpuid = valid_utf8(cpuid_text());  // CPUID traps in a virtual machine.
  utsname names{};
  ::uname(&names);
  host.set_hostname(valid_utf8(names.nodename));
  host.set_kernel_release(valid_utf8(names.release));
  host.set_architecture(names.machine);
  host.set_boot_id(boot_id);
  host.set_cpuid(cpuid);
  const std::vector<int> present = cpu_list("present");
  host.set_cpu_count(static_cast<std::uint32_t>(present.empty() ? ::sysconf(_SC_NPROCESSORS_CONF)
                                                                : present.back() + 1));
  host.set_itraced_version(kVersion);
}

Tracepoints Tracepoints::discover() {
  const Result<UniqueFd> tracefs = open_tracefs();
  Tracepoints found{read_tracepoint(tracefs, "signal/signal_deliver"),
                    read_tracepoint(tracefs, "oom/mark_victim"),
                    {}};
  found.listed = tracefs && open_at(tracefs->get(), "events", O_PATH | O_DIRECTORY);
  for (const char* name : {"sched/sched_process_exec", "sched/sched_process_exit"}) {
    if (const auto witness = read_tracepoint(tracefs, name)) {
      found.cgroup_witnesses.push_back(witness->id);
    }
  }
  return found;
}

std::optional<std::uint32_t> uprobe_type() {
  return parse_number<std::uint32_t>(read_line("/sys/bus/event_source/devices/uprobe/type"));
}

std::optional<std::string> perf_cgroup_root() {
  // Lines of /proc/cgroups are "NAME HIERARCHY COUNT ENABLED"; the unified hierarchy is 0. Kernels
  // built without the legacy interface leave the line out.
  const std::string controllers = read_line("/proc/cgroups");
  for (const std::string_view line : split(controllers, '\n')) {
    if (line.starts_with("perf_event\t") &&
        !(line.starts_with("perf_event\t0\t") && line.ends_with('1'))) {
      return std::nullopt;
    }
  }
  for (const char* path : {"/sys/fs/cgroup", "/sys/fs/cgroup/unified"}) {
    if (is_file_system(path, CGROUP2_SUPER_MAGIC)) return path;
  }
  return std::nullopt;
}

Result<UniqueFd> open_uevents() {
  UniqueFd socket{
      ::socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_KOBJECT_UEVENT)};
  sockaddr_nl address{.nl_family = AF_NETLINK, .nl_pad = 0, .nl_pid = 0, .nl_groups = 1};
  if (!socket || ::bind(socket.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0) {
    return fail_errno(errno, "listening for CPU hotplug");
  }
  return socket;
}

bool drain_cpu_uevents(int socket) {
  bool about_cpu = false;
  std::array<char, 256> start{};
  for (int count = 0; count < 1024; ++count) {
    const ssize_t size = ::recv(socket, start.data(), start.size() - 1, 0);
    if (size < 0) return about_cpu || errno == ENOBUFS;
    about_cpu = about_cpu ||
                std::string_view{start.data()}.find("@/devices/system/cpu/") != std::string::npos;
  }
  return about_cpu;
}

}  // namespace itrace
