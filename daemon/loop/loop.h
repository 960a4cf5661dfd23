// The Asio event loop that owns all recorder state. This header keeps Boost out of its users.
#pragma once

#include <functional>
#include <memory>

#include "lib/base/units.h"

namespace itrace {

using Task = std::function<void()>;

class Loop {
 public:
  Loop();
  ~Loop();

  // Runs tasks, timers and watches on the calling thread until stop().
  void run();
  // Any thread.
  void stop();
  // Any thread. Tasks run in order; those still queued at stop() are destroyed with the loop.
  void post(Task task);

 private:
  friend class Timer;
  friend class FdWatch;
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

// Loop thread only. The task never runs after cancel() or destruction, and may do either.
class Timer {
 public:
  explicit Timer(Loop& loop);
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;
  ~Timer();

  // Runs `task` once, after `delay`. Replaces an earlier task.
  void start(Duration delay, Task task);
  void cancel();
  bool pending() const;

 private:
  struct Impl;
  std::shared_ptr<Impl> impl_;
};

// Waits on a descriptor that somebody else owns, and that must outlive the watch. Loop thread
// only. A task never runs after destruction, and may destroy the watch.
class FdWatch {
 public:
  FdWatch(Loop& loop, int fd);
  FdWatch(const FdWatch&) = delete;
  FdWatch& operator=(const FdWatch&) = delete;
  ~FdWatch();

  // Runs `task` whenever the descriptor is readable or has hung up.
  void on_readable(Task task);
  // Runs `task` once, when the descriptor is writable.
  void once_writable(Task task);

 private:
  struct Impl;
  std::shared_ptr<Impl> impl_;
};

}  // namespace itrace
