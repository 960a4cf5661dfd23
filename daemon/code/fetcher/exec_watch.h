// Tells of a program that is run from memory before it has begun to run.
//
// It may end within half a millisecond, and an idle CPU can take longer to wake, above all in a
// virtual machine. So each CPU has a sleeping real-time thread, which runs ahead of the program on
// the program's own CPU.
#pragma once

#include <functional>
#include <list>

#include "daemon/bpf/programs.h"

namespace itrace {

class ExecWatch {
 public:
  // Called on any of those threads, with the process's id.
  using Listener = std::function<void(std::int32_t)>;

  // Without BPF it tells of nothing.
  explicit ExecWatch(Listener listener);
  ~ExecWatch();

 private:
  class Sentry;

  Result<> start();

  const Listener listener_;
  const Result<BpfPrograms> programs_ = open_exec_watch();
  const UniqueFd quit_;
  std::list<Sentry> sentries_;
};

}  // namespace itrace
