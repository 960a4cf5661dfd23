#include "daemon/code/saver_process.h"

#include <fmt/core.h>
#include <poll.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <thread>

#include "lib/base/process_stat.h"

namespace itrace::code {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kFreeFailures = 3;
constexpr std::chrono::seconds kRespawnDelay{5};
constexpr std::chrono::seconds kUrgency{2};
// How long a child may wait for a CPU before it counts as hung.
constexpr std::chrono::seconds kStarvationLimit{120};

bool has_ended(pid_t pid) { return ::waitpid(pid, nullptr, WNOHANG) != 0; }

}  // namespace

SaverProcess::~SaverProcess() { abandon(0); }

Result<> SaverProcess::spawn() {
  if (stuck() >= kMaxStuck) {
    return fail(EAGAIN, "too many copies of itraced-saver are stuck on hung file systems");
  }
  if (failures_ >= kFreeFailures && Clock::now() < failed_at_ + kRespawnDelay) {
    return fail(EAGAIN, "itraced-saver keeps failing", "restart or reinstall itraced");
  }
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return fail_errno(errno, "connecting to itraced-saver");
  }
  UniqueFd ours{ends[0]};
  const UniqueFd theirs{ends[1]};

  // It inherits nothing else: a child that cannot be killed would hold it for ever.
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_adddup2(&actions, theirs.get(), kSaverSocket);
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    ::posix_spawn_file_actions_addopen(&actions, fd, "/dev/null", O_RDWR, 0);
  }
  ::posix_spawn_file_actions_addclosefrom_np(&actions, kSaverSocket + 1);
  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  sigset_t signals;
  ::sigemptyset(&signals);
  ::posix_spawnattr_setsigmask(&attributes, &signals);
  ::sigfillset(&signals);
  ::posix_spawnattr_setsigdefault(&attributes, &signals);
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
  std::string name = program_;
  const std::array<char*, 2> arguments{name.data(), nullptr};
  const std::array<char*, 1> environment{nullptr};
  const int cause = ::posix_spawn(&pid_, program_.c_str(), &actions, &attributes, arguments.data(),
                                  environment.data());
  ::posix_spawnattr_destroy(&attributes);
  ::posix_spawn_file_actions_destroy(&actions);
  if (cause != 0) {
    pid_ = 0;
    ++failures_;
    failed_at_ = Clock::now();
    return fail_errno(cause, "starting " + program_);
  }
  socket_ = std::move(ours);
  return {};
}

Result<> SaverProcess::await(Duration patience, Answer& answer) const {
  // Time counts only while the child is blocked, so a busy or suspended machine blames no mount.
  constexpr std::chrono::milliseconds kTick{250};
  Duration blocked{0};
  for (Duration waited{0}; blocked < patience && waited < kStarvationLimit; waited += kTick) {
    std::array<pollfd, 2> watched{{{.fd = socket_.get(), .events = POLLIN, .revents = 0},
                                   {.fd = cancel_, .events = POLLIN, .revents = 0}}};
    ::poll(watched.data(), watched.size(), static_cast<int>(kTick.count()));
    if (watched[1].revents != 0) return fail(ECANCELED, "the daemon is stopping");
    if (watched[0].revents != 0) {
      if (::recv(socket_.get(), &answer, sizeof answer, MSG_DONTWAIT) == sizeof answer) return {};
      return fail(EPIPE, "itraced-saver died");
    }
    if (!wants_cpu(pid_)) blocked += kTick;
  }
  return fail(ETIMEDOUT, "its file system does not answer");
}

Result<> SaverProcess::call(const Order& order, Duration patience, Answer& answer) {
  if (!socket_) ITRACE_CHECK(spawn());
  ::send(socket_.get(), &order, sizeof order,
         MSG_NOSIGNAL | MSG_DONTWAIT);  // await() sees a death.
  auto result = await(patience, answer);
  if (result) {
    failures_ = 0;
    return result;
  }
  if (result.error().code == EPIPE) {
    ++failures_;
    failed_at_ = Clock::now();
  }
  abandon(result.error().code == ETIMEDOUT ? order.device : 0);
  return result;
}

void SaverProcess::restore_priority() {
  const pid_t child = std::exchange(lowered_, 0);
  if (child != 0)
    ::setpriority(PRIO_PROCESS, static_cast<id_t>(child), ::getpriority(PRIO_PROCESS, 0));
}

void SaverProcess::set_bulk(bool bulk) {
  const std::scoped_lock lock{priority_mutex_};
  if (!bulk) return restore_priority();
  if (lowered_ != 0 || pid_ == 0 || Clock::now() < urged_until_) return;
  lowered_ = pid_;
  ::setpriority(PRIO_PROCESS, static_cast<id_t>(pid_), std::max(0, ::getpriority(PRIO_PROCESS, 0)));
}

void SaverProcess::urge() {
  const std::scoped_lock lock{priority_mutex_};
  urged_until_ = Clock::now() + kUrgency;
  restore_priority();
}

void SaverProcess::abandon(std::uint64_t device) {
  set_bulk(false);
  socket_.reset();
  const pid_t pid = std::exchange(pid_, 0);
  if (pid == 0 || has_ended(pid)) return;
  ::kill(pid, SIGKILL);
  for (int tries = 0; tries < 20; ++tries) {
    if (has_ended(pid)) return;
    std::this_thread::sleep_for(std::chrono::milliseconds{5});
  }
  stuck_.push_back({.pid = pid, .device = device});
}

std::size_t SaverProcess::stuck() {
  std::erase_if(stuck_, [](const Stuck& child) { return has_ended(child.pid); });
  return stuck_.size();
}

bool SaverProcess::stuck_on(std::uint64_t device) {
  return stuck() != 0 && std::any_of(stuck_.begin(), stuck_.end(),
                                     [&](const Stuck& child) { return child.device == device; });
}

}  // namespace itrace::code
