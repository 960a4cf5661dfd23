// gRPC over TCP, with mutual TLS. It has a server and a thread apart from the unix socket's, so
// that the network cannot crowd out local clients.
#pragma once

#include "daemon/api/grpc/certificates.h"
#include "daemon/api/grpc/listener.h"
#include "daemon/api/grpc/server.h"

namespace itrace::api {

class Service;

// Loop thread only. It costs nothing until it is first configured to listen.
class RemoteEndpoint {
 public:
  RemoteEndpoint(Loop& loop, Service& service) : loop_(loop), service_(service) {}

  // On failure nothing changes. Calls in progress go on, unless their caller loses a role.
  Result<> configure(const RemoteConfig& config);

 private:
  Result<> start_server(const RemoteConfig& config, const PemFiles& files);
  Result<> listen(const std::string& address);
  void accept(UniqueFd socket);
  Result<Caller> identify(const GrpcPeer& peer);

  Loop& loop_;
  Service& service_;
  std::string address_;
  Certificates certificates_;
  ConnectionCount connections_;
  std::mutex mutex_;  // The server's thread reads `roles_`.
  std::map<std::string, std::set<Role>> roles_;
  std::unique_ptr<GrpcServer> server_;
  std::optional<Listener> listener_;
};

}  // namespace itrace::api
