#include "daemon/keeper/protocol.h"

#include <poll.h>
#include <sys/socket.h>

#include "lib/base/fd_message.h"

namespace itrace::keeper {
namespace {

Result<> wait_for(int socket, short event) {
  constexpr int kPatienceMs = 5000;
  pollfd waiting{socket, event, 0};
  if (TEMP_FAILURE_RETRY(::poll(&waiting, 1, kPatienceMs)) != 1)
    return fail(ETIMEDOUT, "it does not answer");
  return {};
}

}  // namespace

Result<> send(int socket, const Message& message, int fd) {
  ITRACE_CHECK(wait_for(socket, POLLOUT));
  return send_message(socket, object_bytes(message), fd, MSG_DONTWAIT);
}

Result<Received> receive(int socket) {
  Received received;
  ITRACE_CHECK(wait_for(socket, POLLIN));
  ITRACE_TRY(got, receive_message(socket, std::as_writable_bytes(std::span{&received.message, 1}),
                                  MSG_DONTWAIT));
  if (got.size != sizeof(Message)) return fail(EPROTO, "a message has the wrong size");
  received.fd = std::move(got.fd);
  return received;
}

std::string socket_path(const std::string& runtime_dir) { return runtime_dir + "/keeper.sock"; }

Result<int> trusted_peer(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) {
    return fail_errno(errno, "identifying the peer");
  }
  if (peer.uid != 0 && peer.uid != ::geteuid()) return fail(EPERM, "the peer is not root");
  return peer.pid;
}

}  // namespace itrace::keeper
