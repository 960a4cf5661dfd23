// Hears of crashes through the kernel's process events, where no better way is sure.
// Nothing is frozen, and there are no registers. Loop thread only.
#pragma once

#include <map>
#include <memory>
#include <optional>

#include "daemon/loop/inbox.h"
#include "daemon/loop/worker.h"
#include "daemon/process/proc.h"
#include "lib/base/fd.h"

namespace itrace {

class CrashConnector {
 public:
  struct Handlers {
    // Sent before the core is dumped, whatever the limit on its size. It does not name the signal.
    std::function<void(std::int32_t pid, std::int32_t tid)> dumping;
    // Sent at the exit, and before it if that is long in coming.
    std::function<void(std::int32_t pid, int signal)> killed;
  };

  // Needs the initial namespaces and, before Linux 6.6, CAP_NET_ADMIN.
  static Result<std::unique_ptr<CrashConnector>> open(Loop& loop, const Proc& proc,
                                                      Handlers handlers);
  CrashConnector(Loop& loop, const Proc& proc, UniqueFd socket, Handlers handlers);
  ~CrashConnector();

 private:
  void read();
  void ask_soon();
  void ask();

  const Proc& proc_;
  UniqueFd socket_;
  Handlers handlers_;
  std::map<std::int32_t, std::int32_t> dumping_;  // The threads whose signal is untold, by process.
  FdWatch watch_;
  Timer ask_timer_;
  Inbox inbox_;
  Worker asker_{"itraced-dumps", 1};
};

}  // namespace itrace
