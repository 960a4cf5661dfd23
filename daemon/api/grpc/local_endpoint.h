// gRPC on the unix socket, where the kernel says who each client is.
#pragma once

#include "daemon/api/grpc/listener.h"
#include "daemon/api/grpc/server.h"

namespace itrace::api {

class Service;

// Loop thread only.
class LocalEndpoint {
 public:
  struct Options {
    std::string socket_path;
    UniqueFd activated_socket;  // Already listening, if systemd passed one.
  };

  static Result<std::unique_ptr<LocalEndpoint>> start(Loop& loop, Service& service, Options options,
                                                      std::optional<gid_t> group);
  ~LocalEndpoint();

  // Lets the group `itrace` connect.
  void set_group(std::optional<gid_t> group);

 private:
  // gRPC tells a call's connection only by its descriptor's number, and the call may be read after
  // the connection has closed. So a number passes to another user only long after its last use.
  struct Binding {
    Caller caller;
    std::optional<Clock::time_point> unused_since;
  };

  LocalEndpoint() = default;
  void accept(UniqueFd socket);
  // Moves the socket to a number that is safe for `caller`.
  UniqueFd bind_number(UniqueFd socket, const Caller& caller);
  Result<Caller> identify(const GrpcPeer& peer);

  std::string own_path_;  // Empty if the socket is systemd's.
  std::optional<gid_t> group_;
  ConnectionCount connections_;
  std::mutex mutex_;  // The server's thread reads `bindings_`.
  std::map<std::string, Binding> bindings_;
  std::unique_ptr<GrpcServer> server_;
  std::optional<Listener> listener_;
};

}  // namespace itrace::api
