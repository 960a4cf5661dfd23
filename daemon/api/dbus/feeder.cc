#include "daemon/api/dbus/feeder.h"

#include <sys/socket.h>

#include <array>

#include "daemon/api/service/limits.h"

namespace itrace::api {

Feeder::Feeder(Loop& loop, std::shared_ptr<Stream<std::string>> stream, bool await_first,
               Reply<UniqueFd> started, Task ended)
    : loop_(loop),
      mailbox_(loop),
      stream_(std::move(stream)),
      started_(std::move(started)),
      ended_(std::move(ended)),
      stall_(loop) {
  mailbox_.post([this, await_first] { await_first || start() ? pull() : end(); });
}

bool Feeder::start() {
  const auto started = std::exchange(started_, nullptr);
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    started(fail_errno(errno, "making a socket"));
    return false;
  }
  socket_.reset(ends[0]);
  watch_.emplace(loop_, socket_.get());
  watch_->on_readable([this] { end(); });
  started(UniqueFd{ends[1]});
  return true;
}

void Feeder::pull() {
  stream_->next([this, mailbox = mailbox_](Result<std::optional<std::string>> next) {
    mailbox.post([this, next = std::move(next)] { receive(next); });
  });
}

void Feeder::receive(Result<std::optional<std::string>> next) {
  if (!next && started_) started_(fail(next.error()));
  if (!next || (started_ && !start()) || !*next) return end();
  unsent_ = std::move(**next);
  flush();
}

void Feeder::flush() {
  while (!unsent_.empty()) {
    const ssize_t sent =
        ::send(socket_.get(), unsent_.data(), unsent_.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent < 0 && errno != EAGAIN) return end();
    if (sent < 0) {
      stall_.start(kStallTimeout, [this] { end(); });
      watch_->once_writable([this] { flush(); });
      return;
    }
    unsent_.erase(0, static_cast<std::size_t>(sent));
  }
  stall_.cancel();
  pull();
}

void Feeder::end() { std::exchange(ended_, nullptr)(); }

}  // namespace itrace::api
