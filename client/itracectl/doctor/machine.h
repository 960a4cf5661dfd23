// What this machine lets the calling process record, found out by trying.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace itrace::ctl {

// Each `_error` is the errno of opening such an event on a whole CPU, or zero.
struct Machine {
  std::string kernel_release;
  std::string cpu_vendor;
  std::string cpu_description;
  int cpu_count = 1;
  bool virtual_machine = false;
  bool own_pid_namespace = false;
  bool own_user_namespace = false;
  std::uint64_t memory_bytes = 0;

  std::optional<int> paranoid;  // Null if the kernel has no perf events.
  bool cap_perfmon = false;
  bool cap_sys_admin = false;
  bool cap_ipc_lock = false;
  std::uint64_t lockable_bytes = 0;  // For rings, without CAP_IPC_LOCK.

  int any_event_error = 0;
  int sampling_error = 0;
  int scheduler_error = 0;
  int max_sample_rate = 0;

  bool cpu_has_pt = false;
  bool pt_driver = false;
  int pt_error = 0;
  std::map<std::string, std::string> pt_caps;  // The nonzero ones, as sysfs has them.
  std::vector<std::string> perf_users;         // "name (pid)" of those that map a ring, if EBUSY.

  bool tracefs = false;
  int crash_tracepoint_error = 0;
  int oom_tracepoint_error = 0;
  bool proc_connector = false;
  bool uprobes = false;
  std::string core_pattern;
  std::vector<std::string> missing_core_handlers;  // Named by a pattern that has our hook.

  int kptr_restrict = 0;
  bool kernel_addresses = false;
  bool itrace_group = false;
};

// Opens each kind of event, disabled, and closes it at once. That holds Intel PT for a moment, so
// pass false where a daemon is known to have or to want it.
Machine probe_machine(bool try_pt);

// The value after "KEY:" in the text of a file such as /proc/cpuinfo, or empty.
std::string proc_field(const std::string& text, const std::string& key);

}  // namespace itrace::ctl
