// Listening sockets, and the count of the connections that they accepted.
#pragma once

#include <sys/types.h>

#include <map>
#include <mutex>
#include <optional>

#include "daemon/api/service/limits.h"
#include "daemon/loop/loop.h"
#include "lib/base/fd.h"

namespace itrace::api {

// Replaces a stale socket, and fails if a daemon answers there. Only the owner may connect.
Result<UniqueFd> listen_unix(const std::string& path);
// "HOST:PORT" or "[::1]:PORT". An empty host means every address.
Result<UniqueFd> listen_tcp(const std::string& address);
// "192.0.2.1:4711" or "[::1]:4711". Empty if the peer has gone.
std::string peer_address(int socket);

// Loop thread only.
class Listener {
 public:
  // `accepted` gets non-blocking sockets.
  Listener(Loop& loop, UniqueFd socket, std::function<void(UniqueFd)> accepted);

 private:
  void watch();
  void accept_some();

  Loop& loop_;
  UniqueFd socket_;
  std::function<void(UniqueFd)> accepted_;
  std::optional<FdWatch> watch_;
  Timer pause_;
};

// Applies kConnections. gRPC closes a socket without telling, so a connection counts for as long as
// its descriptor still leads to the same socket. Any thread.
class ConnectionCount {
 public:
  // So many connections beyond the limit stay open, to be told why they are refused.
  static constexpr std::size_t kMaxRefused = 64;
  // So many do not count once their client has hung up, which a busy gRPC is slow to notice.
  static constexpr std::size_t kMaxLeaving = 512;

  // False if the socket must be closed unanswered. Nothing keeps a `reserved` one out but the
  // connections of its own identity.
  bool add(int socket, const std::string& peer, const std::string& identity, bool reserved = false);
  // EAGAIN if the connection from `peer` was beyond the limit.
  Result<> check(const std::string& peer) const;

 private:
  struct Connection {
    ino_t inode;
    std::string peer;
    std::string identity;
    bool refused;
  };

  mutable std::mutex mutex_;
  std::map<int, Connection> connections_;
};

}  // namespace itrace::api
