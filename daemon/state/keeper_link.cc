#include "daemon/state/keeper_link.h"

#include <sys/socket.h>
#include <sys/wait.h>

#include <thread>

#include "daemon/loop/spawn.h"
#include "lib/base/log.h"
#include "lib/base/unix_address.h"

namespace itrace {
namespace {

using keeper::Operation;
using namespace std::chrono_literals;

constexpr auto kQuickRetry = 10ms;
constexpr int kQuickAttempts = 300;
constexpr auto kSlowRetry = 2s;

}  // namespace

KeeperLink::KeeperLink(Loop& loop, std::string runtime_dir, bool supervised,
                       std::function<std::vector<Keepsake>()> wanted)
    : loop_(loop),
      runtime_dir_(std::move(runtime_dir)),
      supervised_(supervised),
      wanted_(std::move(wanted)),
      retry_(loop) {}

// Connects and asks for the list, starting a keeper for the next attempt if there is none.
Result<> KeeperLink::connect() {
  std::erase_if(children_, [](int pid) { return ::waitpid(pid, nullptr, WNOHANG) != 0; });
  ITRACE_TRY(address, unix_address(keeper::socket_path(runtime_dir_)));
  UniqueFd socket{::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)};
  if (::connect(socket.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0) {
    const int cause = errno;
    if (!supervised_ && children_.empty()) ITRACE_CHECK(spawn());
    return fail_errno(cause, "connecting", supervised_ ? "start itraced-keeper.service" : "");
  }
  ITRACE_TRY(pid, keeper::trusted_peer(socket.get()));
  ITRACE_CHECK(keeper::send(socket.get(), {.operation = Operation::kList}));
  socket_ = std::move(socket);
  pid_ = pid;
  return {};
}

Result<> KeeperLink::spawn() {
  ITRACE_TRY(program, sibling_program("itraced-keeper"));
  ITRACE_TRY(pid, spawn_detached({.arguments = {program, "--runtime-dir", runtime_dir_}}));
  children_.push_back(pid);
  return {};
}

Result<Inheritance> KeeperLink::read_list() {
  Inheritance items;
  held_.clear();
  while (true) {
    ITRACE_TRY(reply, keeper::receive(socket_.get()));
    if (reply.message.error != 0) return fail_errno(reply.message.error, "listing");
    if (reply.message.operation != Operation::kItem) break;
    held_.insert(reply.message.key);
    items[reply.message.key] = std::move(reply.fd);
  }
  listed_ = true;
  problem_.clear();
  return items;
}

Inheritance KeeperLink::inherit() {
  Result<Inheritance> items;
  for (int attempt = 0; attempt < kQuickAttempts; ++attempt) {
    items = connect().and_then([this] { return read_list(); });
    if (items) {
      watch();
      return std::move(*items);
    }
    if (items.error().code == ETIMEDOUT) break;
    std::this_thread::sleep_for(kQuickRetry);
  }
  lose(items.error());
  return {};
}

void KeeperLink::watch() {
  watch_.emplace(loop_, socket_.get());
  watch_->on_readable([this] { on_readable(); });
}

void KeeperLink::on_readable() {
  // The answer to a call makes the socket readable too, and has been read by now.
  if (char byte = 0;
      ::recv(socket_.get(), &byte, 1, MSG_PEEK | MSG_DONTWAIT) < 0 && errno == EAGAIN) {
    return;
  }
  if (listed_) return lose({ECONNRESET, "it has gone", {}});
  if (const auto items = read_list(); !items) return lose(items.error());
  // Whatever it holds under these keys may be an earlier daemon's.
  std::erase_if(held_, [this](std::uint64_t key) {
    return (key == kStateFileKey || key >= kFirstCaptureKey) &&
           call({.operation = Operation::kDrop, .key = key});
  });
  sync();
  if (listed_) log::info("handed the rings to keeper {}", pid_);
}

void KeeperLink::lose(const Error& error) {
  if (problem_.empty()) log::warn("no keeper holds the rings: {}", error.describe());
  problem_ = "no keeper holds the rings, so a restart would lose history: " + error.describe();
  watch_.reset();
  socket_.reset();
  listed_ = false;
  retry_.start(kQuickRetry, [this] { reconnect(0); });
}

void KeeperLink::reconnect(int attempt) {
  if (connect()) return watch();
  retry_.start(attempt < kQuickAttempts ? kQuickRetry : kSlowRetry,
               [this, attempt] { reconnect(std::min(attempt + 1, kQuickAttempts)); });
}

Result<> KeeperLink::call(const keeper::Message& request, int fd) {
  if (!listed_) return fail(ENOTCONN, "no keeper");
  const auto reply = keeper::send(socket_.get(), request, fd).and_then([this] {
    return keeper::receive(socket_.get());
  });
  if (!reply) {
    lose(reply.error());
    return fail(reply.error());
  }
  if (reply->message.error != 0) {
    return fail_errno(reply->message.error, "the keeper cannot hold a ring",
                      "give it CAP_IPC_LOCK and a higher limit on open files");
  }
  return {};
}

void KeeperLink::sync() {
  if (!listed_) return;
  const std::vector<Keepsake> wanted = wanted_();
  std::set<std::uint64_t> keys;
  for (const Keepsake& item : wanted) keys.insert(item.key);
  std::erase_if(held_, [&](std::uint64_t key) {
    return !keys.contains(key) && call({.operation = Operation::kDrop, .key = key});
  });
  std::string problem;
  for (const Keepsake& item : wanted) {
    if (held_.contains(item.key)) continue;
    const auto held = call({.operation = Operation::kHold,
                            .key = item.key,
                            .data_bytes = item.data_bytes,
                            .aux_offset = item.aux_offset,
                            .aux_bytes = item.aux_bytes},
                           item.fd);
    if (held) {
      held_.insert(item.key);
    } else {
      problem = held.error().describe();
    }
  }
  if (!listed_) return;
  if (!problem.empty() && problem != problem_) log::warn("{}", problem);
  problem_ = problem;
}

void KeeperLink::dismiss() {
  if (supervised_) return;
  if (!listed_ && socket_) (void)read_list();
  const bool quit = call({.operation = Operation::kQuit}).has_value();
  if (quit) (void)keeper::receive(socket_.get());  // Returns when the keeper has closed its end.
  for (const int child : children_) {
    if (!quit || child != pid_) ::kill(child, SIGKILL);
    ::waitpid(child, nullptr, 0);
  }
  children_.clear();
  listed_ = false;
  watch_.reset();
  retry_.cancel();
}

}  // namespace itrace
