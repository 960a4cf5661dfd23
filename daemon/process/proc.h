// Reads processes and cgroups from /proc and /sys. A process may vanish at any moment; what could
// not be read is left out. Its pid may even be another's by then, which only the sideband can tell.
// Any thread's id will do for `pid`.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <unordered_set>

#include "itrace/state/state.pb.h"

namespace itrace {

class Proc {
 public:
  virtual ~Proc() = default;

  // These three never wait for the process, so any thread may call them.
  // The effective user and group, by one stat.
  virtual bool read_owner(std::int32_t pid, state::Identity& identity) const;
  // The same, with the pid in its own namespace and a guess at whether it may be dumped.
  virtual bool read_status(std::int32_t pid, state::Identity& identity) const;
  // The thread of `pid` that knows itself as `namespace_tid`, or zero.
  virtual std::int32_t find_thread(std::int32_t pid, std::int32_t namespace_tid) const;

  // Takes a lock that the whole machine shares, and so may wait a little.
  virtual void read_cgroup(std::int32_t pid, state::Identity& identity) const;
  // Likewise. Adds the processes in a cgroup and below it; for "/", only in it. False if the
  // machine cannot tell.
  virtual bool read_members(const std::string& cgroup,
                            std::unordered_set<std::int32_t>& pids) const;
  // Waits for an exec of the thread. The signal that is killing it, which Linux tells from 5.17 on,
  // once its core dump has begun; else zero.
  virtual int read_fatal_signal(std::int32_t tid) const;

  // These wait for the process's memory map, which a hung mount can hold for ever.
  // At most 1 KiB of it.
  virtual void read_command_line(std::int32_t pid, state::Identity& identity) const;
  // Delivers every process in parts, each a copy of `scan`. Those that are stuck in the kernel come
  // last, so that they hold up no others.
  virtual void scan_processes(const state::Scan& scan,
                              const std::function<void(state::Scan)>& deliver) const;

  // Every cgroup under the unified hierarchy's mount point, with its id.
  virtual void scan_cgroups(
      const std::string& root,
      const std::function<void(std::uint64_t id, const std::string& path)>& deliver) const;
};

}  // namespace itrace
