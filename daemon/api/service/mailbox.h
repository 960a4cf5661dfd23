// Passes tasks to a thread that may end before its correspondents do.
#pragma once

#include <memory>
#include <mutex>

#include "daemon/loop/loop.h"

namespace itrace::api {

// Copies share one mailbox. Any thread.
class Mailbox {
 public:
  // `deliver` queues a task for the thread. It must not run the task.
  explicit Mailbox(std::function<void(Task)> deliver) : state_(std::make_shared<State>()) {
    state_->deliver = std::move(deliver);
  }
  explicit Mailbox(Loop& loop) : Mailbox([&loop](Task task) { loop.post(std::move(task)); }) {}

  // Does nothing once the mailbox is closed.
  void post(Task task) const {
    const std::lock_guard lock{state_->mutex};
    if (!state_->deliver) return;
    state_->deliver([mailbox = *this, task = std::move(task)] {
      if (mailbox.is_open()) task();
    });
  }

  // No task starts after this, not even one that is queued already.
  void close() const {
    const std::lock_guard lock{state_->mutex};
    state_->deliver = nullptr;
  }

 private:
  struct State {
    // Recursive, since a task that cannot be queued may own something that posts as it dies.
    std::recursive_mutex mutex;
    std::function<void(Task)> deliver;
  };

  bool is_open() const {
    const std::lock_guard lock{state_->mutex};
    return state_->deliver != nullptr;
  }

  std::shared_ptr<State> state_;
};

}  // namespace itrace::api
