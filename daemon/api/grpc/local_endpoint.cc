#include "daemon/api/grpc/local_endpoint.h"

#include <sys/socket.h>
#include <sys/stat.h>

#include "daemon/api/grpc/methods.h"
#include "lib/base/log.h"

namespace itrace::api {
namespace {

constexpr std::chrono::minutes kQuarantine{5};

std::string peer_name(int socket) { return fmt::format("fd:{}", socket); }

// As they were when the client connected, so a later setuid exec or pid reuse changes nothing.
std::optional<UnixCredentials> peer_credentials(int socket) {
  ucred peer{};
  socklen_t size = sizeof(peer);
  if (::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return std::nullopt;
  size = 0;
  ::getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, nullptr, &size);  // Only sets the size.
  std::vector<gid_t> groups(size / sizeof(gid_t));
  if (::getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, groups.data(), &size) != 0) groups.clear();
  groups.push_back(peer.gid);
  return UnixCredentials{peer.uid, peer.pid, std::move(groups)};
}

}  // namespace

Result<std::unique_ptr<LocalEndpoint>> LocalEndpoint::start(Loop& loop, Service& service,
                                                            Options options,
                                                            std::optional<gid_t> group) {
  std::unique_ptr<LocalEndpoint> endpoint{new LocalEndpoint};
  LocalEndpoint* self = endpoint.get();
  UniqueFd socket = std::move(options.activated_socket);
  if (!socket) {
    ITRACE_TRY(own, listen_unix(options.socket_path));
    socket = std::move(own);
    self->own_path_ = options.socket_path;
  }
  self->set_group(group);
  const GrpcServer::Hooks hooks{.identify = std::bind_front(&LocalEndpoint::identify, self),
                                .serve = std::bind_front(serve_grpc, std::ref(service))};
  ITRACE_TRY(server, GrpcServer::start("itraced-grpc", hooks, nullptr));
  self->server_ = std::move(server);
  self->listener_.emplace(loop, std::move(socket),
                          [self](UniqueFd client) { self->accept(std::move(client)); });
  return endpoint;
}

LocalEndpoint::~LocalEndpoint() {
  if (!own_path_.empty()) ::unlink(own_path_.c_str());
}

void LocalEndpoint::set_group(std::optional<gid_t> group) {
  group_ = group;
  if (own_path_.empty() || !group) return;
  if (::chown(own_path_.c_str(), static_cast<uid_t>(-1), *group) != 0 ||
      ::chmod(own_path_.c_str(), 0660) != 0) {
    log::warn("{}", fail_errno(errno, "opening the socket to the group itrace").value().describe());
  }
}

void LocalEndpoint::accept(UniqueFd socket) {
  const auto credentials = peer_credentials(socket.get());
  if (!credentials) return;
  const Caller caller = unix_caller(*credentials, group_);
  socket = bind_number(std::move(socket), caller);
  if (socket && connections_.add(socket.get(), peer_name(socket.get()), caller.identity,
                                 credentials->uid == 0)) {
    server_->add_connection(std::move(socket));
  }
}

UniqueFd LocalEndpoint::bind_number(UniqueFd socket, const Caller& caller) {
  const std::lock_guard lock{mutex_};
  const auto now = Clock::now();
  for (; socket; socket.reset(::fcntl(socket.get(), F_DUPFD_CLOEXEC, socket.get() + 1))) {
    Binding& binding =
        bindings_.try_emplace(peer_name(socket.get()), Binding{caller, {}}).first->second;
    if (!binding.unused_since) binding.unused_since = now;
    if ((binding.caller.identity == caller.identity && binding.caller.roles == caller.roles) ||
        now - *binding.unused_since > kQuarantine) {
      binding = {caller, std::nullopt};
      break;
    }
  }
  return socket;
}

Result<Caller> LocalEndpoint::identify(const GrpcPeer& peer) {
  ITRACE_CHECK(connections_.check(peer.address));
  const std::lock_guard lock{mutex_};
  const auto found = bindings_.find(peer.address);
  if (found == bindings_.end()) return fail(ENOKEY, "the connection's user is unknown");
  return found->second.caller;
}

}  // namespace itrace::api
