// Hears of crashes through the kernel's process events, where no better way is sure.
// Nothing is frozen, and there are no registers. Loop thread only.
#pragma once

#include <memory>
#include <optional>

#include "daemon/loop/loop.h"
#include "lib/base/fd.h"

namespace itrace {

class CrashConnector {
 public:
  struct Handlers {
    // Sent before the core is dumped, whatever the limit on its size. It does not name the signal.
    std::function<void(std::int32_t pid, std::int32_t tid)> dumping;
    std::function<void(std::int32_t pid, int signal)> killed;
  };

  // Needs the initial namespaces and, before Linux 6.6, CAP_NET_ADMIN.
  static Result<std::unique_ptr<CrashConnector>> open(Loop& loop, Handlers handlers);
  CrashConnector(Loop& loop, UniqueFd socket, Handlers handlers);
  ~CrashConnector();

 private:
  void read();

  UniqueFd socket_;
  Handlers handlers_;
  FdWatch watch_;
};

}  // namespace itrace
