// Tells the process table what no record does, from /proc: users, cgroups, command lines, and
// whatever the sideband has missed. Loop thread only.
#pragma once

#include <deque>
#include "daemon/loop/inbox.h"
#include "daemon/loop/worker.h"
#include "daemon/process/proc.h"
#include "daemon/process/tracker.h"

namespace itrace {

class Inspector {
 public:
  Inspector(Loop& loop, RingClock& clock, const Proc& proc, Tracker& tracker);

  // At start-up, once the sideband runs: waits a few seconds at most for a scan of /proc.
  void await_scan();
  // Scans /proc in the background, because sideband since that time may be missing.
  void rescan(std::uint64_t since_ns);

  // Reads the user and cgroup of these processes again, and then calls `done`.
  void refresh(const std::vector<std::int32_t>& pids, Task done);
  // The same, with their command lines, and nobody waiting.
  void inspect(const std::vector<std::int32_t>& pids);
  // Notes what was read from /proc a while after each `time_ns`. Where the pid has been reused
  // since, or has called exec, it may be about another program, and is dropped.
  void identify_if_current(std::vector<state::Identity> identities);

 private:
  struct Youngster {
    std::int32_t pid;
    std::uint64_t start_ns;
    std::chrono::steady_clock::time_point due;
  };

  void on_started(const std::vector<std::int32_t>& pids);
  void fetch_command_lines(std::vector<std::int32_t> pids);
  void inspect_survivors();
  void start_scan();
  void on_scanned(state::Change& change);

  RingClock& clock_;
  const Proc& proc_;
  Tracker& tracker_;
  Journal& journal_;
  std::deque<Youngster> young_;
  Timer young_timer_;
  bool scanning_ = false;
  bool awaiting_first_scan_ = false;
  std::optional<std::uint64_t> rescan_since_;
  Timer rescan_timer_;
  Inbox inbox_;
  Worker quick_{"itraced-proc", 256};
  Worker slow_{"itraced-scan", 1};
  // On its own, since a process can keep its arguments on a mount that never answers.
  Worker command_lines_{"itraced-argv", 256};
};

}  // namespace itrace
