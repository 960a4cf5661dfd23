// The real-time thread that waits on perf rings, so that PT can be stopped the moment that a
// notice is written.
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
  // Events that write notices into the first one's ring.
  using Notifiers = std::vector<PerfEvent>;

  // It follows the groups of `rings`.
  Poller(Loop& loop, RingSet& rings);
  ~Poller() { stop(); }

  // Ends the thread. Those who listen on it may go after this.
  void stop();
  // Rings of notices that belong to no group. On return the thread no longer uses the earlier ones.
  void watch_also(std::vector<const Notifiers*> notices);
  // During a flood of notices, the thread wakes less often and has nobody glance.
  void set_flooded(bool flooded) { flooded_ = flooded; }

  // These two are heard on the loop, once for any number of wake-ups.
  Signal<> sideband_came;
  Signal<> notices_came;
  // These two are heard on the polling thread: for each new record, which may be nonsense if the
  // loop has already given it up; and afterwards, while its process probably still exists.
  Signal<const Notifiers&, Bytes> noticed;
  Signal<std::int32_t> glanced;

 private:
  struct Watched {
    std::vector<const PerfEvent*> sideband;
    std::vector<const Notifiers*> notices;
  };

  void follow();
  void run();
  void react(const Notifiers& notices, std::uint64_t& seen, std::vector<std::int32_t>& pids);
  void post_once(std::atomic<bool>& posted, const Signal<>& signal);
  void interrupt() const;

  Loop& loop_;
  RingSet& rings_;
  std::vector<const Notifiers*> other_notices_;
  UniqueFd wakeup_;
  std::mutex mutex_;
  Watched watched_;
  std::uint64_t generation_ = 0;
  std::string record_;
  std::atomic<bool> quitting_{false};
  std::atomic<bool> flooded_{false};
  std::atomic<bool> sideband_posted_{false};
  std::atomic<bool> notices_posted_{false};
  std::thread thread_;
};

}  // namespace itrace
