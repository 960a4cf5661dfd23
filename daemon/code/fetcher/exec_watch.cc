#include "daemon/code/fetcher/exec_watch.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <memory>
#include <optional>

#include "daemon/bpf/exec_rings.h"
#include "daemon/loop/threads.h"
#include "lib/base/log.h"
#include "lib/base/units.h"

namespace itrace {
namespace {

// The default of 8 MiB for each CPU would count where overcommit is forbidden.
constexpr std::size_t kStackBytes = 256 * kKiB;
// libbpf numbers its rings from 0.
constexpr int kQuit = -1;

}  // namespace

// The ring and the thread of one CPU.
class ExecWatch::Sentry {
 public:
  Sentry(const ExecWatch& watch, std::uint32_t cpu) : watch_(watch), cpu_(cpu) {}
  ~Sentry() {
    if (thread_) ::pthread_join(*thread_, nullptr);
  }

  Result<> start() {
    map_.reset(::bpf_map_create(BPF_MAP_TYPE_RINGBUF, "execs", 0, 0, kExecRingBytes, nullptr));
    const auto take = [](void* self, void* pid, std::size_t /*size*/) {
      static_cast<Sentry*>(self)->watch_.listener_(*static_cast<const std::int32_t*>(pid));
      return 0;
    };
    if (map_) ring_.reset(::ring_buffer__new(map_.get(), take, this, nullptr));
    if (!ring_) return fail_errno(errno, "making a ring");
    epoll_event quit{.events = EPOLLIN, .data = {.fd = kQuit}};
    if (::epoll_ctl(epoll(), EPOLL_CTL_ADD, watch_.quit_.get(), &quit) != 0)
      return fail_errno(errno, "watching a ring");

    const auto enter = [](void* self) -> void* {
      static_cast<Sentry*>(self)->run();
      return nullptr;
    };
    pthread_attr_t attributes{};
    ::pthread_attr_init(&attributes);
    ::pthread_attr_setstacksize(&attributes, kStackBytes);
    pthread_t thread{};
    const int refused = ::pthread_create(&thread, &attributes, enter, this);
    ::pthread_attr_destroy(&attributes);
    if (refused != 0) return fail_errno(refused, "starting a thread");
    thread_ = thread;
    return {};
  }

 private:
  int epoll() const { return ::ring_buffer__epoll_fd(ring_.get()); }

  void run() {
    ::pthread_setname_np(::pthread_self(), "itraced-exec");
    // This waits for an RCU grace period, which the threads can share.
    const int map = map_.get();
    if (::bpf_map_update_elem(watch_.programs_->fd("exec_rings"), &cpu_, &map, BPF_ANY) != 0)
      log::warn("{}", fail_errno(errno, "watching for programs in memory").value().describe());
    for (epoll_event event{}; event.data.fd != kQuit;) {
      be_real_time_on(cpu_);
      // Unlike poll, this returns after a stop or a freeze, which may have moved the thread.
      ::epoll_wait(epoll(), &event, 1, -1);
      ::ring_buffer__consume(ring_.get());
    }
  }

  const ExecWatch& watch_;
  const std::uint32_t cpu_;
  UniqueFd map_;
  std::unique_ptr<ring_buffer, decltype(&::ring_buffer__free)> ring_{nullptr, &::ring_buffer__free};
  std::optional<pthread_t> thread_;
};

ExecWatch::ExecWatch(Listener listener)
    : listener_(std::move(listener)), quit_(::eventfd(0, EFD_CLOEXEC)) {
  if (!programs_) return;
  if (const auto started = start(); !started)
    log::warn("short programs in memory may not be saved: {}", started.error().describe());
}

ExecWatch::~ExecWatch() { ::eventfd_write(quit_.get(), 1); }

// CPUs that are isolated from the daemon, or that come online later, share one thread.
Result<> ExecWatch::start() {
  if (!quit_) return fail(EMFILE, "there are too many open files");
  ITRACE_CHECK(sentries_.emplace_back(*this, kOtherCpus).start());
  cpu_set_t allowed{};
  ::sched_getaffinity(0, sizeof allowed, &allowed);
  for (std::uint32_t cpu = 0; cpu < kOtherCpus; ++cpu) {
    if (CPU_ISSET(cpu, &allowed)) ITRACE_CHECK(sentries_.emplace_back(*this, cpu).start());
  }
  return {};
}

}  // namespace itrace
