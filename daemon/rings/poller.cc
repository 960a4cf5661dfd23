#include "daemon/rings/poller.h"

#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>

#include "lib/base/log.h"
#include "lib/perf/ring.h"

namespace itrace {

Poller::Poller(Loop& loop, RingSet& rings)
    : loop_(loop),
      rings_(rings),
      wakeup_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)),
      thread_([this] { run(); }) {
  rings.changed.listen([this] { follow(); });
  ::pthread_setname_np(thread_.native_handle(), "itraced-freeze");
  const sched_param lowest{.sched_priority = 1};  // Ahead of every ordinary thread, and no other.
  if (::pthread_setschedparam(thread_.native_handle(), SCHED_FIFO, &lowest) != 0) {
    log::info("no real-time priority: under load, other CPUs stop later after a crash");
  }
}

void Poller::stop() {
  if (quitting_.exchange(true)) return;
  interrupt();
  thread_.join();
}

void Poller::interrupt() const { ::eventfd_write(wakeup_.get(), 1); }

void Poller::watch_also(std::vector<const PerfEvent*> notices) {
  other_notices_ = std::move(notices);
  follow();
}

void Poller::follow() {
  Watched watched;
  watched.notices = other_notices_;
  for (const Group* group : rings_.groups()) {
    if (group->has_trace()) watched.traces.push_back(&group->main());
    if (group->is_source()) continue;
    (is_notices(group->kind()) ? watched.notices : watched.sideband).push_back(&group->main());
    if (const PerfEvent* doorbell = group->find(EventRole::kDoorbell))
      watched.sideband.push_back(doorbell);
  }
  {
    const std::lock_guard lock{mutex_};
    watched_ = std::move(watched);
    ++generation_;
  }
  interrupt();
}

bool Poller::take_stopped() {
  const std::lock_guard lock{mutex_};
  return std::exchange(stopped_, false);
}

bool Poller::has_stopped() {
  const std::lock_guard lock{mutex_};
  return stopped_;
}

void Poller::post_once(std::atomic<bool>& posted, const Signal<>& signal) {
  if (posted.exchange(true)) return;
  loop_.post([&posted, &signal] {
    posted = false;
    signal();
  });
}

void Poller::react(const PerfEvent& notices) {
  const std::uint64_t tail = notices.tail();
  if (flooded_ || tail == notices.head()) return;
  if (!std::exchange(stopped_, true)) {
    for (const PerfEvent* trace : watched_.traces) trace->disable();
  }
  std::string start;
  read_forward(notices.data(), tail, tail + sizeof(SampleHead), start);
  const auto sample = load<SampleHead>(bytes_of(start), 0);
  if (sample.header.type == PERF_RECORD_SAMPLE) glanced(sample.pid);
}

void Poller::run() {
  std::vector<pollfd> fds{{wakeup_.get(), POLLIN, 0}};
  std::uint64_t generation = 0;
  while (!quitting_) {
    if (flooded_) std::this_thread::sleep_for(std::chrono::milliseconds{5});
    if (::poll(fds.data(), fds.size(), -1) < 0) continue;
    if (eventfd_t count = 0; fds[0].revents != 0) ::eventfd_read(wakeup_.get(), &count);

    const std::lock_guard lock{mutex_};
    // With a new list, a wake-up meant for the old one may just have been consumed.
    const bool changed = std::exchange(generation, generation_) != generation_;
    if (changed) {
      fds.resize(1);
      for (const auto* list : {&watched_.notices, &watched_.sideband}) {
        for (const PerfEvent* event : *list) fds.push_back({event->fd(), POLLIN, POLLIN});
      }
    }
    bool notices = false;
    bool sideband = false;
    for (std::size_t i = 0; i + 1 < fds.size(); ++i) {
      pollfd& entry = fds[i + 1];
      if (entry.revents == 0) continue;
      if (entry.revents != POLLIN) entry.fd = -1;  // Broken for good; do not spin on it.
      const bool is_notice = i < watched_.notices.size();
      if (is_notice) react(*watched_.notices[i]);
      (is_notice ? notices : sideband) = true;
    }
    if (notices) post_once(notices_posted_, notices_came);
    if (sideband) post_once(sideband_posted_, sideband_came);
  }
}

}  // namespace itrace
