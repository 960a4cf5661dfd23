#include "daemon/rings/poller.h"

#include <poll.h>

#include <sys/eventfd.h>

#include "daemon/loop/threads.h"
#include "lib/base/log.h"
#include "lib/perf/ring.h"

namespace itrace {

Poller::Poller(Loop& loop, RingSet& rings)
    : loop_(loop),
      rings_(rings),
      wakeup_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)),
      thread_([this] { run(); }) {
  rings.changed.listen([this] { follow(); });
  if (!set_up_thread(thread_, "itraced-freeze", Urgency::kRealTime)) {
    log::info("no real-time priority: under load, other CPUs stop later after a crash");
  }
}

void Poller::stop() {
  if (quitting_.exchange(true)) return;
  interrupt();
  thread_.join();
}

void Poller::interrupt() const { ::eventfd_write(wakeup_.get(), 1); }

void Poller::watch_also(std::vector<const Notifiers*> notices) {
  other_notices_ = std::move(notices);
  follow();
}

void Poller::follow() {
  Watched watched;
  watched.notices = other_notices_;
  for (const Group* group : rings_.groups()) {
    if (group->is_overwritten()) continue;
    if (is_notices(group->kind())) {
      watched.notices.push_back(&group->events());
      continue;
    }
    watched.sideband.push_back(&group->main());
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

void Poller::post_once(std::atomic<bool>& posted, const Signal<>& signal) {
  if (posted.exchange(true)) return;
  loop_.post([&posted, &signal] {
    posted = false;
    signal();
  });
}

void Poller::react(const Notifiers& notices, std::uint64_t& seen, std::vector<std::int32_t>& pids) {
  const PerfEvent& ring = notices.front();
  const std::uint64_t head = ring.head();
  for (std::uint64_t at = std::max(std::exchange(seen, head), ring.tail()); at < head;
       at += record_.size()) {
    const std::size_t size = size_at(ring.data(), at);
    if (size < sizeof(perf_event_header)) return;
    record_.clear();
    read_forward(ring.data(), at, at + size, record_);
    if (header_of(bytes_of(record_)).type != PERF_RECORD_SAMPLE) continue;
    noticed(notices, bytes_of(record_));
    if (!flooded_) pids.push_back(origin_of(bytes_of(record_)).pid);
  }
}

void Poller::run() {
  std::vector<pollfd> fds{{wakeup_.get(), POLLIN, 0}};
  std::uint64_t generation = 0;
  std::vector<std::uint64_t> seen;  // How far each ring of notices has been looked at.
  while (!quitting_) {
    if (flooded_) std::this_thread::sleep_for(std::chrono::milliseconds{1});
    if (::poll(fds.data(), fds.size(), -1) < 0) continue;
    if (eventfd_t count = 0; fds[0].revents != 0) ::eventfd_read(wakeup_.get(), &count);

    const std::lock_guard lock{mutex_};
    // With a new list, a wake-up meant for the old one may just have been consumed.
    const bool changed = std::exchange(generation, generation_) != generation_;
    if (changed) {
      fds.resize(1);
      seen.assign(watched_.notices.size(), 0);
      for (const Notifiers* events : watched_.notices)
        fds.push_back({events->front().fd(), POLLIN, POLLIN});
      for (const PerfEvent* event : watched_.sideband) fds.push_back({event->fd(), POLLIN, POLLIN});
    }
    std::vector<std::int32_t> pids;
    bool notices = false;
    bool sideband = false;
    for (std::size_t i = 0; i + 1 < fds.size(); ++i) {
      pollfd& entry = fds[i + 1];
      if (entry.revents == 0) continue;
      if (entry.revents != POLLIN) entry.fd = -1;  // Broken for good; do not spin on it.
      const bool is_notice = i < watched_.notices.size();
      if (is_notice) react(*watched_.notices[i], seen[i], pids);
      (is_notice ? notices : sideband) = true;
    }
    for (const std::int32_t pid : pids) glanced(pid);
    if (notices) post_once(notices_posted_, notices_came);
    if (sideband) post_once(sideband_posted_, sideband_came);
  }
}

}  // namespace itrace
