// The high-priority thread that waits on perf rings, and stops PT the moment a trigger fires.
//
// A busy core overwrites its trace in tens of milliseconds, so this cannot wait for the loop. Nor
// could the loop's epoll do the waiting: asking a perf descriptor whether it is ready clears the
// answer, and epoll asks twice.
#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "daemon/capture/event.h"
#include "daemon/loop/loop.h"

namespace itrace {

class Poller {
 public:
  struct Watched {
    std::vector<const PerfEvent*> sideband;
    std::vector<const PerfEvent*> notices;  // Forward rings of samples.
    std::vector<const PerfEvent*> traces;   // Stopped when a notice arrives.
  };
  struct Handlers {
    // These two run on the loop, once for any number of wake-ups.
    Task sideband;
    Task notices;
    // Runs on the polling thread, while the process in a notice probably still exists.
    std::function<void(std::int32_t pid)> glance;
  };

  Poller(Loop& loop, Handlers handlers);
  ~Poller();

  // On return the thread no longer uses the earlier events, which may then be destroyed.
  void watch(Watched watched);
  // During a flood of notices, the thread wakes less often and leaves PT running.
  void set_flooded(bool flooded) { flooded_ = flooded; }
  // Whether the thread has stopped PT since the last call.
  bool take_stopped();
  bool has_stopped();

 private:
  void run();
  void react(const PerfEvent& notices);
  void post_once(std::atomic<bool>& posted, const Task& task);
  void interrupt() const;

  Loop& loop_;
  const Handlers handlers_;
  UniqueFd wakeup_;
  std::mutex mutex_;
  Watched watched_;
  std::uint64_t generation_ = 0;
  bool stopped_ = false;
  std::atomic<bool> quitting_{false};
  std::atomic<bool> flooded_{false};
  std::atomic<bool> sideband_posted_{false};
  std::atomic<bool> notices_posted_{false};
  std::thread thread_;
};

}  // namespace itrace
