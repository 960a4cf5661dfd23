#include "client/itracectl/doctor/machine.h"

#include <fmt/core.h>
#include <grp.h>
#include <linux/capability.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include <algorithm>
#include <array>

#include "lib/base/fd.h"
#include "lib/base/folder.h"
#include "lib/base/text.h"
#include "lib/base/units.h"
#include "lib/probe/events.h"
#include "lib/probe/pt_pmu.h"

namespace itrace::ctl {
namespace {

// The kernel gives its first namespaces fixed inode numbers.
constexpr ino_t kFirstPidNamespace = 0xeffffffc;
constexpr ino_t kFirstUserNamespace = 0xeffffffd;
constexpr std::size_t kMostPerfUsers = 8;

std::string text_of(const std::string& path, int dir = AT_FDCWD) {
  return std::string(trim(read_file(path, 16 * kMiB, dir).value_or("")));
}

template <typename T>
std::optional<T> number_in(const std::string& path, int dir = AT_FDCWD) {
  return parse_number<T>(text_of(path, dir));
}

bool exists(const std::string& path) { return ::access(path.c_str(), F_OK) == 0; }

std::vector<std::string> names_in(const std::string& path) {
  const auto folder = open_file(path, O_RDONLY | O_DIRECTORY);
  if (!folder) return {};
  return list_folder(folder->get()).value_or(std::vector<std::string>{});
}

bool is_own_namespace(const char* path, ino_t first) {
  struct stat status {};
  return ::stat(path, &status) == 0 && status.st_ino != first;
}

int error_opening(const EventSpec& spec) {
  const Result<> opened = try_event(spec, ::sched_getcpu());
  return opened ? 0 : opened.error().code;
}

void probe_system(Machine& machine) {
  utsname names{};
  ::uname(&names);
  machine.kernel_release = names.release;
  const std::string cpus = text_of("/proc/cpuinfo");
  const auto field = [&](const char* key) { return proc_field(cpus, key); };
  machine.cpu_vendor = field("vendor_id");
  machine.cpu_description =
      machine.cpu_vendor.empty()
          ? names.machine
          : fmt::format("{} ({},{},{},{}, microcode {})", field("model name"), machine.cpu_vendor,
                        field("cpu family"), field("model"), field("stepping"), field("microcode"));
  const std::string flags = " " + field("flags") + " ";
  machine.virtual_machine = flags.find(" hypervisor ") != std::string::npos;
  machine.cpu_has_pt = flags.find(" intel_pt ") != std::string::npos;
  machine.cpu_count = static_cast<int>(::sysconf(_SC_NPROCESSORS_ONLN));
  machine.memory_bytes = physical_memory();
  machine.own_pid_namespace = is_own_namespace("/proc/self/ns/pid", kFirstPidNamespace);
  machine.own_user_namespace = is_own_namespace("/proc/self/ns/user", kFirstUserNamespace);
  machine.itrace_group = ::getgrnam("itrace") != nullptr;
}

void probe_privileges(Machine& machine) {
  machine.paranoid = number_in<int>("/proc/sys/kernel/perf_event_paranoid");
  const auto effective =
      parse_number<std::uint64_t>(proc_field(text_of("/proc/self/status"), "CapEff"), 16);
  const auto has = [&](int bit) {
    return !machine.own_user_namespace && (effective.value_or(0) >> bit & 1) != 0;
  };
  machine.cap_perfmon = has(CAP_PERFMON);
  machine.cap_sys_admin = has(CAP_SYS_ADMIN);
  machine.cap_ipc_lock = has(CAP_IPC_LOCK);

  rlimit limit{};
  ::getrlimit(RLIMIT_MEMLOCK, &limit);
  const auto per_cpu = number_in<std::uint64_t>("/proc/sys/kernel/perf_event_mlock_kb");
  machine.lockable_bytes =
      std::min<std::uint64_t>(limit.rlim_cur, machine.memory_bytes) +
      per_cpu.value_or(0) * kKiB * static_cast<std::uint64_t>(machine.cpu_count);
}

void probe_sources(Machine& machine) {
  EventSpec dummy = dummy_spec(EventRole::kMain, 0);
  machine.any_event_error = error_opening(dummy);
  record_switches(dummy, 0);
  machine.scheduler_error = error_opening(dummy);
  machine.sampling_error = error_opening(sampling_spec(499, 8 * kKiB, 0));
  machine.max_sample_rate =
      number_in<int>("/proc/sys/kernel/perf_event_max_sample_rate").value_or(0);
}

// The kernel does not say who holds a PMU, but whoever does has a ring mapped.
std::vector<std::string> find_perf_users() {
  std::vector<std::string> users;
  for (const std::string& pid : names_in("/proc")) {
    if (!parse_number<int>(pid) || users.size() == kMostPerfUsers) continue;
    if (text_of("/proc/" + pid + "/maps").find("anon_inode:[perf_event]") != std::string::npos) {
      users.push_back(fmt::format("{} ({})", text_of("/proc/" + pid + "/comm"), pid));
    }
  }
  return users;
}

void probe_pt(Machine& machine, bool try_pt) {
  const auto pmu = PtPmu::discover();
  machine.pt_driver = pmu.has_value();
  if (!pmu) return;
  for (const std::string& name : names_in(fmt::format("{}/caps", kPtFolder))) {
    const std::string value = text_of(fmt::format("{}/caps/{}", kPtFolder, name));
    if (value != "0") machine.pt_caps[name] = value;
  }
  for (const char* name : {"tsc_art_ratio", "max_nonturbo_ratio"}) {
    machine.pt_caps[name] = text_of(fmt::format("{}/{}", kPtFolder, name));
  }
  if (!try_pt) return;
  machine.pt_error = error_opening({.attr = pmu->attr(false), .filter = {}});
  if (machine.pt_error == EBUSY) machine.perf_users = find_perf_users();
}

void probe_triggers(Machine& machine) {
  const Tracepoints tracepoints = Tracepoints::discover();
  machine.tracefs = tracepoints.listed;
  const auto try_tracepoint = [](const Result<Tracepoint>& tracepoint, std::string filter) {
    if (!tracepoint) return ENOENT;
    EventSpec spec = notice_spec(PERF_TYPE_TRACEPOINT, tracepoint->id, 0, false);
    spec.filter = std::move(filter);
    return error_opening(spec);
  };
  machine.crash_tracepoint_error = try_tracepoint(tracepoints.signal_deliver, fatal_filter());
  machine.oom_tracepoint_error = try_tracepoint(tracepoints.oom_victim, {});
  machine.proc_connector = text_of("/proc/net/connector").find("cn_proc") != std::string::npos &&
                           !machine.own_pid_namespace && !machine.own_user_namespace;
  machine.uprobes = uprobe_type().has_value();

  machine.core_pattern = text_of("/proc/sys/kernel/core_pattern");
  if (machine.core_pattern.starts_with('|')) {
    // The hook, and the first full path after it.
    const std::string command = machine.core_pattern.substr(1);
    int programs = 0;
    for (const std::string_view word : split(command, ' ')) {
      if (!word.starts_with('/') || ++programs > 2) continue;
      if (!exists(std::string(word))) machine.missing_core_handlers.emplace_back(word);
    }
  }
}

void probe_kernel_symbols(Machine& machine) {
  machine.kptr_restrict = number_in<int>("/proc/sys/kernel/kptr_restrict").value_or(0);
  const auto file = open_file("/proc/kallsyms", O_RDONLY);
  std::array<char, 4096> start{};
  if (!file || ::read(file->get(), start.data(), start.size() - 1) < 0) return;
  // Hidden addresses read as zeros. So do the first few real ones, which are per-CPU offsets.
  for (const std::string_view line : split(start.data(), '\n')) {
    const auto address = parse_number<std::uint64_t>(line.substr(0, line.find(' ')), 16);
    machine.kernel_addresses = machine.kernel_addresses || address.value_or(0) != 0;
  }
}

}  // namespace

std::string proc_field(const std::string& text, const std::string& key) {
  for (const std::string_view line : split(text, '\n')) {
    const std::size_t colon = line.find(':');
    if (colon != std::string_view::npos && trim(line.substr(0, colon)) == key) {
      return std::string(trim(line.substr(colon + 1)));
    }
  }
  return {};
}

Machine probe_machine(bool try_pt) {
  Machine machine;
  probe_system(machine);
  probe_privileges(machine);
  probe_sources(machine);
  probe_pt(machine, try_pt);
  probe_triggers(machine);
  probe_kernel_symbols(machine);
  return machine;
}

}  // namespace itrace::ctl
