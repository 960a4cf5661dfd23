// The high-priority thread that waits on perf rings, and stops PT the moment a trigger fires.
//
// A busy core overwrites its trace in tens of milliseconds, so this cannot wait for the loop. Nor
// could the loop's epoll do the waiting: asking a perf descriptor whether it is ready clears the
// answer, and epoll asks twice.
#pragma once

#include <atomic>
#include <mutex>
#include <thread>
#include <vector>

#include "daemon/loop/loop.h"
#include "daemon/rings/ring_set.h"

namespace itrace {

class Poller {
 public:
  // It follows the groups of `rings`.
  Poller(Loop& loop, RingSet& rings);
  ~Poller() { stop(); }

  // Ends the thread. Those who listen to `glanced` may go after this.
  void stop();
  // Rings of notices that belong to no group. On return the thread no longer uses the earlier ones.
  void watch_also(std::vector<const PerfEvent*> notices);
  // During a flood of notices, the thread wakes less often and leaves PT running.
  void set_flooded(bool flooded) { flooded_ = flooded; }
  // Whether the thread has stopped PT since the last call.
  bool take_stopped();
  bool has_stopped();

  // These two are heard on the loop, once for any number of wake-ups.
  Signal<> sideband_came;
  Signal<> notices_came;
  // Heard on the polling thread, while the process in a notice probably still exists.
  Signal<std::int32_t> glanced;

 private:
  struct Watched {
    std::vector<const PerfEvent*> sideband;
    std::vector<const PerfEvent*> notices;  // Forward rings of samples.
    std::vector<const PerfEvent*> traces;   // Stopped when a notice arrives.
  };

  void follow();
  void run();
  void react(const PerfEvent& notices);
  void post_once(std::atomic<bool>& posted, const Signal<>& signal);
  void interrupt() const;

  Loop& loop_;
  RingSet& rings_;
  std::vector<const PerfEvent*> other_notices_;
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
