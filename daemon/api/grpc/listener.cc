#include "daemon/api/grpc/listener.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <array>

#include "lib/base/log.h"
#include "lib/base/unix_address.h"

namespace itrace::api {
namespace {

constexpr int kSocketFlags = SOCK_CLOEXEC | SOCK_NONBLOCK;
constexpr int kAcceptsPerTurn = 8;  // Then the recorder has the loop again.

ino_t inode_of(int fd) {
  struct stat status {};
  return ::fstat(fd, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

bool has_hung_up(int socket) {
  pollfd watched{.fd = socket, .events = POLLRDHUP, .revents = 0};
  return ::poll(&watched, 1, 0) > 0;
}

void set_option(int socket, int level, int name, int value) {
  ::setsockopt(socket, level, name, &value, sizeof(value));  // Failure shows in bind().
}

}  // namespace

Result<UniqueFd> listen_unix(const std::string& path) {
  ITRACE_TRY(address, unix_address(path));
  const auto* generic = reinterpret_cast<const sockaddr*>(&address);

  const UniqueFd probe{::socket(AF_UNIX, SOCK_STREAM | kSocketFlags, 0)};
  if (::connect(probe.get(), generic, sizeof(address)) == 0 || errno == EAGAIN) {
    return fail(EADDRINUSE, "something already listens on " + path,
                "stop the other daemon, or use another --runtime-dir");
  }
  if (errno == ECONNREFUSED) ::unlink(path.c_str());

  UniqueFd socket{::socket(AF_UNIX, SOCK_STREAM | kSocketFlags, 0)};
  // bind() gives the file the socket's own mode.
  if (!socket || ::fchmod(socket.get(), 0600) != 0 ||
      ::bind(socket.get(), generic, sizeof(address)) != 0 ||
      ::listen(socket.get(), SOMAXCONN) != 0) {
    const int cause = errno;
    return fail_errno(cause, "listening on " + path);
  }
  return socket;
}

Result<UniqueFd> listen_tcp(const std::string& address) {
  const std::size_t colon = address.rfind(':');
  if (colon == std::string::npos) return fail(EINVAL, address + " is not HOST:PORT");
  std::string host = address.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  addrinfo hints{};
  hints.ai_flags = AI_PASSIVE | AI_NUMERICSERV;
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  const int failed =
      ::getaddrinfo(host.empty() ? "::" : host.c_str(), &address[colon + 1], &hints, &found);
  if (failed != 0) return fail(EINVAL, fmt::format("{}: {}", address, ::gai_strerror(failed)));
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owned{found, ::freeaddrinfo};

  UniqueFd socket{::socket(found->ai_family, SOCK_STREAM | kSocketFlags, 0)};
  if (!socket && host.empty()) return listen_tcp("0.0.0.0" + address);  // No IPv6.
  if (socket) {
    set_option(socket.get(), SOL_SOCKET, SO_REUSEADDR, 1);
    // The daemon starts early in boot, perhaps before the machine has its address.
    set_option(socket.get(), IPPROTO_IP, IP_FREEBIND, 1);
    if (found->ai_family == AF_INET6) set_option(socket.get(), IPPROTO_IPV6, IPV6_V6ONLY, 0);
  }
  if (!socket || ::bind(socket.get(), found->ai_addr, found->ai_addrlen) != 0 ||
      ::listen(socket.get(), SOMAXCONN) != 0) {
    const int cause = errno;
    return fail_errno(cause, "listening on " + address,
                      cause == EADDRINUSE ? "choose another port" : "");
  }
  return socket;
}

std::string peer_address(int socket) {
  sockaddr_storage address{};
  socklen_t size = sizeof(address);
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  if (::getpeername(socket, generic, &size) != 0 ||
      ::getnameinfo(generic, size, host.data(), host.size(), port.data(), port.size(),
                    NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    return {};
  }
  std::string_view text = host.data();
  constexpr std::string_view kMappedPrefix = "::ffff:";
  if (text.find('.') == std::string_view::npos) return fmt::format("[{}]:{}", text, port.data());
  if (text.starts_with(kMappedPrefix)) text.remove_prefix(kMappedPrefix.size());
  return fmt::format("{}:{}", text, port.data());
}

Listener::Listener(Loop& loop, UniqueFd socket, std::function<void(UniqueFd)> accepted)
    : loop_(loop), socket_(std::move(socket)), accepted_(std::move(accepted)), pause_(loop) {
  ::fcntl(socket_.get(), F_SETFL, O_NONBLOCK);  // One from systemd may block.
  watch();
}

void Listener::watch() {
  watch_.emplace(loop_, socket_.get());
  watch_->on_readable([this] { accept_some(); });
}

void Listener::accept_some() {
  for (int turn = 0; turn < kAcceptsPerTurn; ++turn) {
    UniqueFd connection{::accept4(socket_.get(), nullptr, nullptr, kSocketFlags)};
    if (connection) {
      accepted_(std::move(connection));
    } else if (errno == EAGAIN) {
      return;
    } else if (errno != ECONNABORTED && errno != EINTR) {
      // Such as EMFILE. The socket stays readable, so watching it now would spin.
      log::warn("{}", fail_errno(errno, "accepting a client").value().describe());
      watch_.reset();
      pause_.start(std::chrono::seconds{1}, [this] { watch(); });
      return;
    }
  }
}

bool ConnectionCount::add(int socket, const std::string& peer, const std::string& identity,
                          bool reserved) {
  const std::lock_guard lock{mutex_};
  const bool crowded = connections_.size() >= kConnections.each;
  std::erase_if(connections_, [&](const auto& entry) {
    return entry.first == socket || entry.second.peer == peer ||
           (crowded && inode_of(entry.first) != entry.second.inode);
  });
  std::size_t own = 0;
  std::size_t served = 0;
  std::size_t refused = 0;
  std::size_t leaving = 0;
  for (const auto& [fd, connection] : connections_) {
    if (connection.refused) {
      ++refused;
    } else if (crowded && leaving < kMaxLeaving && has_hung_up(fd)) {
      ++leaving;
    } else {
      ++served;
      if (connection.identity == identity) ++own;
    }
  }
  const bool refuse = own >= kConnections.each || (!reserved && served >= kConnections.total);
  if (refuse && refused >= kMaxRefused) return false;
  connections_[socket] = {inode_of(socket), peer, identity, refuse};
  return true;
}

Result<> ConnectionCount::check(const std::string& peer) const {
  const std::lock_guard lock{mutex_};
  for (const auto& [fd, connection] : connections_) {
    if (!connection.refused || connection.peer != peer) continue;
    return fail(EAGAIN,
                fmt::format("too many clients: the limit is {} connections from {}, and {} in all",
                            kConnections.each, connection.identity, kConnections.total),
                "close this connection and try again shortly");
  }
  return {};
}

}  // namespace itrace::api
