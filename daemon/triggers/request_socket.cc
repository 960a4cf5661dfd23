#include "daemon/triggers/request_socket.h"

#include <sys/stat.h>

#include "lib/base/unix_address.h"

namespace itrace {
namespace {

// At most 32 connections each 10 ms, so that a flood costs a few percent of a core. The kernel
// queues the rest, and refuses those beyond the backlog at once.
constexpr int kBatch = 32;
constexpr auto kRest = std::chrono::milliseconds{10};
constexpr int kBacklog = 1024;
// Connections that have not spoken yet. The oldest makes room.
constexpr std::size_t kMaxSilent = 64;
// Those that have, and wait for the loop or for a copy.
constexpr long kMaxHandedOn = 512;

}  // namespace

struct RequestSocket::Silent {
  Silent(Loop& loop, std::shared_ptr<UniqueFd> fd)
      : connection(std::move(fd)), watch(loop, connection->get()) {}

  std::shared_ptr<UniqueFd> connection;
  FdWatch watch;
};

Result<std::unique_ptr<RequestSocket>> RequestSocket::open(const std::string& runtime_dir,
                                                           Handler handler) {
  const std::string path = runtime_dir + "/" ITRACE_REQUEST_SOCKET_NAME;
  // The folder is never removed: containers may have it mounted.
  const std::string folder = path.substr(0, path.rfind('/'));
  ::mkdir(folder.c_str(), 0755);
  ::chmod(folder.c_str(), 0755);
  ITRACE_TRY(address, unix_address(path));
  UniqueFd listener{::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)};
  ::unlink(path.c_str());
  if (::bind(listener.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0 ||
      ::chmod(path.c_str(), 0666) != 0 || ::listen(listener.get(), kBacklog) != 0) {
    const int cause = errno;
    return fail_errno(cause, "listening on " + path);
  }
  return std::make_unique<RequestSocket>(path, std::move(listener), std::move(handler));
}

RequestSocket::RequestSocket(std::string path, UniqueFd listener, Handler handler)
    : path_(std::move(path)),
      listener_(std::move(listener)),
      handler_(std::move(handler)),
      rest_(thread_.loop()) {
  listen();
  thread_.start("itraced-request", Urgency::kRealTime);
}

RequestSocket::~RequestSocket() {
  thread_.stop();
  ::unlink(path_.c_str());
}

void RequestSocket::listen() {
  watch_.emplace(thread_.loop(), listener_.get());
  watch_->on_readable([this] { accept(); });
}

void RequestSocket::accept() {
  if (const auto now = std::chrono::steady_clock::now(); now - batch_began_ >= kRest) {
    batch_began_ = now;
    accepted_ = 0;
  }
  for (; accepted_ < kBatch && handed_on_.use_count() <= kMaxHandedOn; ++accepted_) {
    const auto connection = std::make_shared<UniqueFd>(
        ::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (!*connection && errno == EAGAIN) return;
    if (!*connection) break;
    if (read(connection)) continue;
    if (silent_.size() >= kMaxSilent) silent_.pop_front();
    const auto entry =
        silent_.insert(silent_.end(), std::make_unique<Silent>(thread_.loop(), connection));
    (*entry)->watch.on_readable([this, entry] {
      if (read((*entry)->connection)) silent_.erase(entry);
    });
  }
  watch_.reset();
  rest_.start(kRest, [this] { listen(); });
}

bool RequestSocket::read(const std::shared_ptr<UniqueFd>& connection) {
  itrace_wire_message message{};
  const ssize_t size = ::recv(connection->get(), &message, sizeof message, 0);
  if (size < 0 && errno == EAGAIN) return false;
  ucred sender{};
  socklen_t length = sizeof sender;
  if (size == sizeof message && message.magic == ITRACE_WIRE_MAGIC &&
      ::getsockopt(connection->get(), SOL_SOCKET, SO_PEERCRED, &sender, &length) == 0 &&
      sender.pid > 0) {
    handler_({message, sender, std::chrono::steady_clock::now(),
              std::make_shared<std::pair<std::shared_ptr<UniqueFd>, std::shared_ptr<int>>>(
                  connection, handed_on_),
              nullptr});
  }
  return true;
}

}  // namespace itrace
