// Results from other threads, for the loop to apply in batches.
#pragma once

#include <chrono>
#include <memory>
#include "daemon/loop/loop.h"
#include "daemon/loop/signal.h"

namespace itrace {

// Loop thread only.
class Inbox {
 public:
  explicit Inbox(Loop& loop);

  // A function by which any thread can have a task run. It may outlive the inbox.
  std::function<void(Task)> sender();
  // For when the loop cannot run: runs one batch, or gives up at the deadline.
  bool wait_and_run(std::chrono::steady_clock::time_point deadline);

  Signal<> emptied;

 private:
  struct Shared;
  void run();

  Loop& loop_;
  std::shared_ptr<Shared> shared_;
};

}  // namespace itrace
