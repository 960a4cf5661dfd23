// Threads for work that cannot wait for the loop.
#pragma once

#include <condition_variable>
#include <list>
#include <mutex>
#include <thread>
#include <vector>

#include "daemon/loop/loop.h"

namespace itrace {

enum class Urgency { kOrdinary, kRealTime };

// `name` shows in ps. Real time is ahead of every ordinary thread, and of no other. False if the
// kernel refuses that.
bool set_up_thread(std::thread& thread, const char* name, Urgency urgency);

// Makes the calling thread a real-time one that will wake on `cpu`, if it may run there. It is not
// pinned, or a real-time program that spins there could keep it, and so the daemon, from ever
// ending. The kernel wakes such a thread where it last ran, unless another like it is running
// there: so call this before each sleep.
void be_real_time_on(std::size_t cpu);

// A second loop. Its timers and watches are made before start(), and destroyed after stop().
class LoopThread {
 public:
  ~LoopThread() { stop(); }

  Loop& loop() { return loop_; }
  void start(const char* name, Urgency urgency);
  // Runs what has been posted, and ends the thread.
  void stop();

 private:
  Loop loop_;
  std::thread thread_;
};

// Long-lived threads that help any caller through a list of short steps.
class Crew {
 public:
  Crew(const char* name, Urgency urgency) : name_(name), urgency_(urgency) {}
  ~Crew();

  // Has at least so many helpers from now on. For one thread only.
  void grow(std::size_t helpers);
  // Calls `step` for each number below `count`, starting them in order, and returns when all have
  // ended. The caller takes part. Any thread.
  void share(std::size_t count, const std::function<void(std::size_t)>& step);

 private:
  struct Batch {
    const std::function<void(std::size_t)>& step;
    std::size_t count;
    std::size_t started = 0;
    std::size_t ended = 0;
  };

  void help();
  void take_step(Batch& batch, std::unique_lock<std::mutex>& lock);

  const char* name_;
  Urgency urgency_;
  std::mutex mutex_;
  std::condition_variable offered_;
  std::condition_variable finished_;
  std::list<Batch*> open_;  // Those with steps that have not started.
  bool stopping_ = false;
  std::vector<std::thread> helpers_;
};

}  // namespace itrace
