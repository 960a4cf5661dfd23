// Hears of crashes through the kernel's process events, where no better way is sure.
// Nothing is frozen, and there are no registers. Loop thread only.
#pragma once

#include <memory>

#include "daemon/capture/jobs.h"
#include "daemon/loop/inbox.h"
#include "daemon/loop/worker.h"
#include "daemon/process/proc.h"
#include "lib/base/fd.h"

namespace itrace {

class CrashConnector {
 public:
  // Told before the core is dumped, whatever the limit on its size. The kernel names the signal
  // later, and the jobs that await it get it then.
  using Dumping = std::function<void(std::int32_t pid, std::int32_t tid)>;

  // Needs the initial namespaces and, before Linux 6.6, CAP_NET_ADMIN.
  static Result<std::unique_ptr<CrashConnector>> open(Loop& loop, const Proc& proc, Jobs& jobs,
                                                      Dumping dumping);
  CrashConnector(Loop& loop, const Proc& proc, Jobs& jobs, UniqueFd socket, Dumping dumping);
  ~CrashConnector();

 private:
  void read();
  void ask_soon();
  void ask();

  const Proc& proc_;
  Jobs& jobs_;
  UniqueFd socket_;
  Dumping dumping_;
  FdWatch watch_;
  Timer ask_timer_;
  Inbox inbox_;
  Worker asker_{"itraced-dumps", 1};
};

}  // namespace itrace
