#include "daemon/loop/inbox.h"

#include <condition_variable>
#include <mutex>
#include <utility>

namespace itrace {

struct Inbox::Shared {
  std::mutex mutex;
  std::condition_variable arrived;
  std::vector<Task> tasks;
};

Inbox::Inbox(Loop& loop) : loop_(loop), shared_(std::make_shared<Shared>()) {}

std::function<void(Task)> Inbox::sender() {
  return [this, &loop = loop_, shared = shared_](Task task) {
    const std::lock_guard lock{shared->mutex};
    if (shared->tasks.empty()) loop.post([this] { run(); });
    shared->tasks.push_back(std::move(task));
    shared->arrived.notify_one();
  };
}

bool Inbox::wait_and_run(std::chrono::steady_clock::time_point deadline) {
  std::unique_lock lock{shared_->mutex};
  if (!shared_->arrived.wait_until(lock, deadline, [this] { return !shared_->tasks.empty(); }))
    return false;
  lock.unlock();
  run();
  return true;
}

void Inbox::run() {
  std::unique_lock lock{shared_->mutex};
  const std::vector<Task> tasks = std::exchange(shared_->tasks, {});
  lock.unlock();
  for (const Task& task : tasks) task();
  emptied();
}

}  // namespace itrace
