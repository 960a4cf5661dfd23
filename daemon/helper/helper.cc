#include "daemon/helper/helper.h"

#include <fmt/core.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <google/protobuf/message_lite.h>
#include <array>
#include <csignal>

#include "daemon/helper/wire.h"
#include "daemon/loop/spawn.h"
#include "lib/base/fd_message.h"
#include "lib/base/folder.h"
#include "lib/base/mapping.h"
#include "lib/base/process_stat.h"
#include "lib/base/text.h"
#include "lib/base/units.h"

namespace itrace {
namespace {

using namespace std::chrono_literals;

constexpr auto kTick = 100ms;
// With more, it starts afresh for the next question.
constexpr std::uint64_t kMostPrivateBytes = 64 * kMiB;

Duration cpu_time_of(int pid) {
  clockid_t clock{};
  timespec time{};
  if (::clock_getcpuclockid(pid, &clock) == 0) ::clock_gettime(clock, &time);
  return std::chrono::seconds{time.tv_sec} + Duration{time.tv_nsec};
}

}  // namespace

// It starts as root and gives that up itself. Started as nobody, others of that user could trace
// it.
Result<> Helper::start() {
  ITRACE_TRY(program, sibling_program(terms_.program));
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0)
    return fail_errno(errno, fmt::format("connecting to {}", terms_.program));
  UniqueFd ours{ends[0]};
  const UniqueFd theirs{ends[1]};
  ITRACE_TRY(pid, spawn_detached({{program}, theirs.get()}));
  pid_ = pid;
  socket_ = std::move(ours);
  return {};
}

void Helper::dismiss() {
  socket_.reset();
  const int pid = std::exchange(pid_, 0);
  if (pid == 0) return;
  // One that gets no CPU would keep us waiting for its end.
  ::setpriority(PRIO_PROCESS, static_cast<id_t>(pid), ::getpriority(PRIO_PROCESS, 0));
  ::kill(-pid, SIGKILL);
  ::waitpid(pid, nullptr, ::kill(pid, SIGKILL) == 0 ? 0 : WNOHANG);
}

Result<> Helper::converse(int question, const Files& files) {
  const auto send = [this](char letter, int fd) {
    return send_message(socket_.get(), object_bytes(letter), fd, MSG_DONTWAIT);
  };
  const auto died = [this] { return fail(EPIPE, fmt::format("{} died", terms_.program)); };
  if (!send(helper::kQuestion, question)) return died();
  const Duration began = cpu_time_of(pid_);
  Duration used = began;
  for (Duration still{};
       still < terms_.longest_standstill && used - began < terms_.most_cpu_time;) {
    if (cancelled_) return fail(ECANCELED, "the daemon is stopping");
    pollfd watched{socket_.get(), POLLIN, 0};
    const bool quiet = ::poll(&watched, 1, static_cast<int>(kTick.count())) <= 0;
    const Duration before = std::exchange(used, cpu_time_of(pid_));
    still = quiet && used == before && !wants_cpu(pid_) ? still + kTick : Duration{};
    if (quiet) continue;
    std::array<char, helper::kLongestMessage> room{};
    const auto message = receive_message(socket_.get(), std::as_writable_bytes(std::span{room}));
    if (!message) return died();
    const std::string text{&room[1], message->size - 1};
    if (room[0] == helper::kAnswer) return {};
    if (room[0] == helper::kRefusal) return fail(EBADMSG, printable(text));
    if (room[0] == helper::kSetback) return fail(EAGAIN, printable(text));
    if (room[0] == helper::kUnfit) return fail(EPERM, printable(text));
    if (room[0] == helper::kWorking) {
      subject_ = text;
    } else if (const auto file = files(text); !send(helper::kFile, file ? file->get() : -1)) {
      return died();
    }
  }
  return fail(EPIPE, fmt::format("{} hung", terms_.program));
}

Result<UniqueFd> Helper::ask_for_file(const Question& question, const Files& files) {
  subject_.clear();
  UniqueFd file{::memfd_create("itraced-question", MFD_CLOEXEC)};
  if (!file) return fail_errno(errno, "making a memory file");
  ITRACE_CHECK(write_all_at(file.get(), bytes_of(question.SerializeAsString()), 0));
  if (pollfd watched{socket_.get(), POLLIN, 0}; ::poll(&watched, 1, 0) > 0)
    dismiss();  // It has died meanwhile.
  if (!socket_) ITRACE_CHECK(start());
  const Result<> answered = converse(file.get(), files);
  if ((!answered && answered.error().code != EBADMSG) ||
      memory_of(pid_).private_bytes > kMostPrivateBytes)
    dismiss();
  ITRACE_CHECK(answered);
  ::lseek(file.get(), 0, SEEK_SET);
  return file;
}

Result<std::string> Helper::ask(const Question& question, const Files& files) {
  ITRACE_TRY(file, ask_for_file(question, files));
  return read_all(file.get(), helper::kLargestFile);
}

Helper::Files files_in(int folder) {
  return [folder](const std::string& name) -> Result<UniqueFd> {
    return is_inner_path(name) ? open_regular(folder, name) : fail(EINVAL, "it is outside");
  };
}

}  // namespace itrace
