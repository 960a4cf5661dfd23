// Holds programs that are run from a memfd, which would go with a process that ends before the
// saver has come to it. Safe on any thread.
#pragma once

#include <chrono>
#include <map>
#include <mutex>

#include "daemon/code/fetcher/exec_watch.h"

namespace itrace {

class MemoryPrograms {
 public:
  MemoryPrograms();

  // A descriptor, or -1. It may be closed at any time, so its user must check what it is.
  int find(dev_t device, std::uint64_t inode) const;
  // Lets go of those that have had their time.
  void tidy();

 private:
  struct Held {
    UniqueFd fd;
    std::chrono::steady_clock::time_point until;
  };

  void hold_program_of(std::int32_t pid);

  const dev_t device_;  // Of every memfd. Holding any other file would pin its mount.
  mutable std::mutex mutex_;
  std::map<std::uint64_t, Held> by_inode_;
  ExecWatch watch_{[this](std::int32_t pid) { hold_program_of(pid); }};
};

}  // namespace itrace
