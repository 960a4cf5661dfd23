// The daemon's side of itraced-saver: starting it, waiting for its answers, and giving up on it.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <mutex>
#include <string>
#include <vector>

#include "daemon/code/wire.h"
#include "lib/base/fd.h"

namespace itrace::code {

// For one long-lived thread, since the kernel kills the child when that thread ends.
class SaverProcess {
 public:
  // Children that were killed and cannot die, because a file system holds them in the kernel.
  static constexpr std::size_t kMaxStuck = 8;

  // A call returns early once `cancel` is readable.
  SaverProcess(std::string program, int cancel) : program_(std::move(program)), cancel_(cancel) {}
  SaverProcess(const SaverProcess&) = delete;
  SaverProcess& operator=(const SaverProcess&) = delete;
  ~SaverProcess();

  // Starts a child if there is none. On any failure the child is gone, with all that it held:
  // ETIMEDOUT if it was blocked for longer than `patience`, and ECANCELED if we were told to stop.
  Result<> call(const Order& order, Duration patience, Answer& answer);

  // The child has the daemon's priority, except while it does `bulk` work that nobody waits for.
  void set_bulk(bool bulk);
  // Any thread. Somebody waits: it has the daemon's priority at once, and for some seconds.
  void urge();

  std::size_t stuck();
  // Whether a child is still stuck in an order that named this device.
  bool stuck_on(std::uint64_t device);

 private:
  struct Stuck {
    pid_t pid = 0;
    std::uint64_t device = 0;
  };

  Result<> spawn();
  Result<> await(Duration patience, Answer& answer) const;
  void abandon(std::uint64_t device);
  void restore_priority();  // Needs priority_mutex_.

  const std::string program_;
  const int cancel_;
  pid_t pid_ = 0;
  UniqueFd socket_;
  std::vector<Stuck> stuck_;
  // A program that dies at once is not started again for every file.
  int failures_ = 0;
  std::chrono::steady_clock::time_point failed_at_;

  std::mutex priority_mutex_;
  pid_t lowered_ = 0;  // The child, while it has an ordinary priority.
  std::chrono::steady_clock::time_point urged_until_;
};

}  // namespace itrace::code
