// A long-lived thread for work that may block, such as disk writes and reads of /proc. The daemon
// starts no thread for a single job, since that would feed the records that it has to handle.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <string>
#include <thread>

#include "daemon/loop/loop.h"

namespace itrace {

class Worker {
 public:
  // `name` shows in ps. At most `capacity` tasks wait.
  Worker(const std::string& name, std::size_t capacity);
  // Waits for the running task, and drops those that wait.
  ~Worker();

  // Any thread. False if the queue is full.
  [[nodiscard]] bool try_post(Task task);

 private:
  void run();

  const std::size_t capacity_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Task> tasks_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace itrace
