#include "client/itracectl/doctor/findings.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "lib/base/text.h"
#include "lib/base/units.h"

namespace itrace::ctl {
namespace {

using enum Verdict;

// The daemon's defaults: the rings of all three sources, memory_limit, and the sampling frequency.
constexpr std::uint64_t kRingBytesPerCpu = 13 * kMiB;
constexpr std::uint64_t kMemoryPercent = 2;
constexpr int kSampleRate = 499;
constexpr std::size_t kLongestCorePattern = 127;

bool has_hook(const Machine& machine) {
  return machine.core_pattern.starts_with('|') &&
         machine.core_pattern.find("/itrace-crash-hook") != std::string::npos;
}

bool may_probe(const Machine& machine) { return machine.any_event_error == 0; }

Finding untried(const char* name) { return {name, kUnknown, "not tried, for lack of privileges"}; }

Finding check_daemon(const DaemonReport& daemon) {
  const std::string detail =
      fmt::format("itraced {} is {} (pid {})", daemon.version, daemon.state, daemon.pid);
  if (daemon.state == "paused") return {"daemon", kLimited, detail, "run `itracectl resume`"};
  if (daemon.state == "idle") return {"daemon", kFailed, detail, "see its sources below"};
  if (!daemon.has_keeper) {
    return {"daemon", kLimited, detail + ", but has no keeper, so a restart would lose the history",
            "see `systemctl status itraced-keeper`"};
  }
  return {"daemon", kOk, detail};
}

Finding check_privileges(const Machine& machine) {
  const char* name = "privileges";
  if (!machine.paranoid) {
    return {name, kFailed, "this kernel has no perf events", "use one with CONFIG_PERF_EVENTS"};
  }
  const int level = *machine.paranoid;
  if (may_probe(machine)) {
    return {name, kOk, fmt::format("may record every CPU (perf_event_paranoid is {})", level)};
  }
  const std::string refusal = std::strerror(machine.any_event_error);
  if (machine.own_user_namespace) {
    return {name, kFailed, "capabilities inside a user namespace do not allow recording a CPU",
            "run itraced on the host"};
  }
  if (machine.cap_sys_admin || (machine.cap_perfmon && level <= 2) || level <= 0) {
    return {name, kFailed,
            fmt::format("perf_event_open fails although the capabilities suffice: {}", refusal),
            "allow that system call in the seccomp filter or security policy around this process"};
  }
  // Debian's and Ubuntu's kernels add levels above 2, at which CAP_PERFMON is not enough.
  if (level > 2) {
    return {name, kFailed,
            fmt::format("perf_event_paranoid is {}, so recording needs CAP_SYS_ADMIN", level),
            "run as root, as the service does; or grant CAP_PERFMON and run "
            "`sysctl kernel.perf_event_paranoid=2`"};
  }
  return {name, kFailed,
          fmt::format("perf_event_paranoid is {}, so recording needs CAP_PERFMON", level),
          "run as root, as the service does; or grant CAP_PERFMON"};
}

Finding check_locked_memory(const Machine& machine) {
  const char* name = "locked memory";
  const std::uint64_t wanted =
      std::min(kRingBytesPerCpu * static_cast<std::uint64_t>(machine.cpu_count),
               machine.memory_bytes * kMemoryPercent / 100);
  const std::string need = fmt::format("the default rings lock up to {}", format_size(wanted));
  if (machine.cap_ipc_lock || machine.paranoid.value_or(0) < 0 ||
      machine.lockable_bytes >= wanted) {
    return {name, kOk, need + ", which is allowed"};
  }
  return {
      name, kLimited,
      fmt::format("{}, and the memlock limit allows {}", need, format_size(machine.lockable_bytes)),
      "grant CAP_IPC_LOCK, or raise `ulimit -l`; the service has no such limit"};
}

Finding check_pt(const Machine& machine) {
  const char* name = "pt";
  if (!machine.pt_driver) {
    const std::string rest = "stack samples and scheduling are recorded without it";
    if (machine.cpu_has_pt) {
      return {name, kLimited, "the CPU has Intel PT, but the kernel offers no intel_pt PMU",
              "see `dmesg | grep -i 'pt\\b'`; the kernel needs CONFIG_CPU_SUP_INTEL"};
    }
    if (machine.cpu_vendor != "GenuineIntel") {
      return {name, kLimited, "only Intel CPUs have Intel PT; " + rest};
    }
    if (machine.virtual_machine) {
      return {name, kLimited, "this virtual machine has no Intel PT; " + rest,
              "for every branch, use a bare-metal machine"};
    }
    return {name, kLimited, "this CPU has no Intel PT, which came with Broadwell; " + rest};
  }
  if (!may_probe(machine)) return {name, kUnknown, "present, but not tried for lack of privileges"};
  if (machine.pt_error == EBUSY) {
    const bool ours = std::any_of(machine.perf_users.begin(), machine.perf_users.end(),
                                  [](const auto& user) { return user.starts_with("itraced"); });
    const std::string users =
        machine.perf_users.empty() ? "" : "; rings are mapped by " + join(machine.perf_users, ", ");
    return {name, kLimited, "Intel PT is busy: only one program can use it at a time" + users,
            ours ? "another itraced may hold it; name its socket with --socket, or stop it"
                 : "end that program; itraced takes Intel PT by itself once it is free"};
  }
  if (machine.pt_error != 0) {
    return {name, kLimited,
            fmt::format("Intel PT cannot be opened: {}", std::strerror(machine.pt_error))};
  }
  return {name, kOk, "Intel PT is free: every user-space branch can be recorded"};
}

Finding check_source(const Machine& machine, const char* name, int error, const char* what) {
  if (!may_probe(machine)) return untried(name);
  if (error == 0) return {name, kOk, fmt::format("{} can be recorded", what)};
  return {name, kFailed, fmt::format("the kernel refuses {}: {}", what, std::strerror(error)),
          "see whether a security policy limits perf events; Linux 6.1 and later are supported"};
}

Finding check_sampling(const Machine& machine) {
  Finding finding =
      check_source(machine, "sampling", machine.sampling_error, "user and kernel stacks");
  if (finding.verdict == kOk && machine.max_sample_rate < kSampleRate) {
    return {"sampling", kLimited,
            fmt::format("the kernel allows only {} samples a second", machine.max_sample_rate),
            "run `sysctl kernel.perf_event_max_sample_rate=10000`"};
  }
  return finding;
}

// Replaces a probe's finding by the state of the daemon's source of that name.
Finding as_daemon_has_it(Finding probed, const DaemonReport& daemon) {
  const auto found = daemon.sources.find(probed.name);
  if (found == daemon.sources.end()) return probed;
  const DaemonReport::Source& source = found->second;
  const std::string note = source.detail.empty() ? "" : ": " + source.detail;
  if (source.state == "recording") {
    return {probed.name, kOk,
            fmt::format("recording on CPUs {}{}", format_cpu_list(source.cpus), note)};
  }
  const bool explained = probed.verdict == kLimited || probed.verdict == kFailed;
  if (explained && source.state != "paused" && source.state != "lent") return probed;
  const bool broken = source.state == "unavailable" && probed.name != "pt";
  return {probed.name, broken ? kFailed : kLimited, source.state + note};
}

Finding describe_crash_detection(const std::string& method, const std::string& why,
                                 const std::string& remedy) {
  const char* name = "crashes";
  if (method == "freeze") return {name, kOk, "the kernel freezes the history at the fatal signal"};
  const char* how =
      method == "notice"      ? "reported by the kernel at the fatal signal"
      : method == "connector" ? "seen through process events, a moment after the fatal signal"
      : method == "hook"      ? "seen only through itrace-crash-hook, as the core is dumped"
                              : "not seen";
  return {name, kLimited, why.empty() ? how : fmt::format("{}: {}", how, why), remedy};
}

Finding check_crashes(const Machine& machine, const std::optional<DaemonReport>& daemon) {
  const std::string use_hook = "put itrace-crash-hook in core_pattern, as its manual shows";
  if (daemon) {
    const bool blind = daemon->crash_detection == "hook" && !has_hook(machine);
    return describe_crash_detection(daemon->crash_detection, daemon->crash_detection_detail,
                                    blind ? use_hook : "");
  }
  if (!may_probe(machine)) return untried("crashes");
  if (machine.crash_tracepoint_error == 0) return describe_crash_detection("freeze", "", "");

  const std::string why = machine.tracefs
                              ? fmt::format("the tracepoint signal:signal_deliver fails: {}",
                                            std::strerror(machine.crash_tracepoint_error))
                              : "tracefs is out of reach";
  const std::string remedy = machine.tracefs
                                 ? "use a kernel with CONFIG_EVENT_TRACING, not locked down"
                                 : "run `mount -t tracefs tracefs /sys/kernel/tracing`";
  if (machine.proc_connector) return describe_crash_detection("connector", why, remedy);
  if (has_hook(machine)) return describe_crash_detection("hook", why, remedy);
  return describe_crash_detection("off", why + ", and there are no process events",
                                  remedy + "; or " + use_hook);
}

Finding check_hook(const Machine& machine) {
  const char* name = "crash hook";
  if (!machine.missing_core_handlers.empty()) {
    return {name, kFailed,
            fmt::format("core_pattern names {}, which is missing, so cores are lost",
                        machine.missing_core_handlers.front()),
            "correct kernel.core_pattern"};
  }
  if (machine.core_pattern.size() >= kLongestCorePattern) {
    return {name, kLimited, "core_pattern has the kernel's greatest length, and may have been cut",
            "make it with `itrace-crash-hook --print-pattern PATTERN`, which checks"};
  }
  return {name, kOk, "core_pattern is " + machine.core_pattern};
}

Finding check_oom(const Machine& machine) {
  const char* name = "oom kills";
  if (!may_probe(machine)) return untried(name);
  if (machine.oom_tracepoint_error == 0) return {name, kOk, "can fire a trigger"};
  return {name, kLimited,
          fmt::format("not seen: the tracepoint oom:mark_victim fails: {}",
                      std::strerror(machine.oom_tracepoint_error)),
          "make tracefs available at /sys/kernel/tracing"};
}

Finding check_functions(const Machine& machine) {
  if (machine.uprobes) return {"functions", kOk, "can fire a trigger, through uprobes"};
  return {"functions", kLimited, "cannot fire a trigger: the kernel has no uprobes",
          "use a kernel with CONFIG_UPROBE_EVENTS"};
}

Finding check_kernel_symbols(const Machine& machine) {
  const char* name = "kernel symbols";
  if (machine.kernel_addresses) return {name, kOk, "readable"};
  if (machine.kptr_restrict >= 2) {
    return {name, kLimited, "hidden even from root, so kernel frames have no names",
            "run `sysctl kernel.kptr_restrict=1`"};
  }
  if (!may_probe(machine)) return untried(name);
  return {name, kLimited, "hidden, so kernel frames have no names",
          "grant CAP_SYSLOG, and leave /proc/kallsyms unmasked"};
}

}  // namespace

bool DaemonReport::records(const std::string& source) const {
  const auto found = sources.find(source);
  return found != sources.end() && found->second.state == "recording";
}

std::vector<Finding> diagnose(const Machine& machine, const std::optional<DaemonReport>& daemon,
                              const std::string& why_no_daemon) {
  std::vector<Finding> findings;
  if (daemon) {
    findings.push_back(check_daemon(*daemon));
    for (const std::string& warning : daemon->warnings) {
      findings.push_back({"daemon", kLimited, warning});
    }
  } else {
    findings.push_back({"daemon", kUnknown, why_no_daemon});
  }
  // This user's privileges matter only as a stand-in for a daemon's.
  if (!daemon || daemon->state == "idle") {
    findings.push_back(check_privileges(machine));
    findings.push_back(check_locked_memory(machine));
  }
  if (machine.own_pid_namespace && !daemon) {
    findings.push_back({"processes", kLimited, "those outside this pid namespace have no names",
                        "run itraced in the host's pid namespace"});
  }
  for (const Finding& source :
       {check_pt(machine), check_sampling(machine),
        check_source(machine, "scheduler", machine.scheduler_error, "context switches")}) {
    findings.push_back(daemon ? as_daemon_has_it(source, *daemon) : source);
  }
  for (const char* name : {"waits", "runtimes"}) {
    if (!daemon || !daemon->sources.contains(name)) continue;
    findings.push_back(as_daemon_has_it({name, kOk, {}}, *daemon));
    if (findings.back().verdict == kFailed) findings.back().verdict = kLimited;
  }
  findings.push_back(check_crashes(machine, daemon));
  if (has_hook(machine)) findings.push_back(check_hook(machine));
  findings.push_back(check_oom(machine));
  findings.push_back(check_functions(machine));
  findings.push_back(check_kernel_symbols(machine));
  if (!machine.itrace_group) {
    findings.push_back({"group", kLimited, "there is no group itrace, so only root can connect",
                        "run `groupadd --system itrace`, which installing the package does"});
  }
  return findings;
}

}  // namespace itrace::ctl
