#include "daemon/api/grpc/remote_endpoint.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "daemon/api/grpc/methods.h"
#include "lib/base/log.h"

namespace itrace::api {

Result<> RemoteEndpoint::configure(const RemoteConfig& config) {
  const bool enabled = !config.listen.empty();
  if (enabled) {
    ITRACE_TRY(files, load_pem_files(config));
    if (!server_) ITRACE_CHECK(start_server(config, files));
    if (config.listen != address_) ITRACE_CHECK(listen(config.listen));
    certificates_.set(config, std::move(files));
  } else {
    listener_.reset();
    address_.clear();
  }
  const std::lock_guard lock{mutex_};
  roles_ = config.roles;
  if (!enabled) roles_.clear();
  if (server_) server_->recheck_callers();
  return {};
}

Result<> RemoteEndpoint::start_server(const RemoteConfig& config, const PemFiles& files) {
  certificates_.set(config, files);
  const GrpcServer::Hooks hooks{.identify = std::bind_front(&RemoteEndpoint::identify, this),
                                .serve = std::bind_front(serve_grpc, std::ref(service_))};
  ITRACE_TRY(server, GrpcServer::start("itraced-remote", hooks, &certificates_));
  server_ = std::move(server);
  return {};
}

Result<> RemoteEndpoint::listen(const std::string& address) {
  auto socket = listen_tcp(address);
  std::string bound = address;
  Result<> outcome;
  if (!socket && socket.error().code == EADDRINUSE && listener_) {
    listener_.reset();  // The old address may overlap with the new one.
    socket = listen_tcp(address);
    if (!socket) {
      outcome = fail_in("[remote] listen", socket.error());
      bound = std::exchange(address_, {});
      socket = listen_tcp(bound);
    }
  }
  if (!socket) return fail_in("[remote] listen", socket.error());
  address_ = bound;
  listener_.emplace(loop_, std::move(*socket),
                    [this](UniqueFd client) { accept(std::move(client)); });
  log::info("serving gRPC with mutual TLS on {}", address_);
  return outcome;
}

void RemoteEndpoint::accept(UniqueFd socket) {
  const std::string peer = peer_address(socket.get());
  if (peer.empty() || !connections_.add(socket.get(), peer, peer.substr(0, peer.rfind(':')))) {
    return;
  }
  const int on = 1;
  ::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
  server_->add_connection(std::move(socket));
}

Result<Caller> RemoteEndpoint::identify(const GrpcPeer& peer) {
  ITRACE_CHECK(connections_.check(peer.address));
  const std::lock_guard lock{mutex_};
  return remote_caller(peer.names, peer.address, roles_);
}

}  // namespace itrace::api
