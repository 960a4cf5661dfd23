#include "daemon/keeper/protocol.h"

#include <poll.h>
#include <sys/socket.h>

#include <array>

namespace itrace::keeper {
namespace {

// One message and room for one descriptor.
struct Envelope {
  explicit Envelope(Message& message) : part{&message, sizeof message} {
    header.msg_iov = &part;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = control.size();
  }

  iovec part;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{};
};

Result<> wait_for(int socket, short event) {
  constexpr int kPatienceMs = 5000;
  pollfd waiting{socket, event, 0};
  if (TEMP_FAILURE_RETRY(::poll(&waiting, 1, kPatienceMs)) != 1)
    return fail(ETIMEDOUT, "it does not answer");
  return {};
}

}  // namespace

Result<> send(int socket, const Message& message, int fd) {
  Message copy = message;
  Envelope envelope{copy};
  if (fd >= 0) {
    cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    rights->cmsg_len = CMSG_LEN(sizeof fd);
    std::memcpy(CMSG_DATA(rights), &fd, sizeof fd);
  } else {
    envelope.header.msg_controllen = 0;
  }
  ITRACE_CHECK(wait_for(socket, POLLOUT));
  if (::sendmsg(socket, &envelope.header, MSG_NOSIGNAL | MSG_DONTWAIT) < 0) {
    return fail_errno(errno, "sending");
  }
  return {};
}

Result<Received> receive(int socket) {
  Received received;
  Envelope envelope{received.message};
  ITRACE_CHECK(wait_for(socket, POLLIN));
  const ssize_t size = ::recvmsg(socket, &envelope.header, MSG_CMSG_CLOEXEC | MSG_DONTWAIT);
  if (size <= 0) return fail_errno(size == 0 ? ECONNRESET : errno, "receiving");
  if (const cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header);
      rights != nullptr && rights->cmsg_type == SCM_RIGHTS) {
    int fd = -1;
    std::memcpy(&fd, CMSG_DATA(rights), sizeof fd);
    received.fd.reset(fd);
  }
  if ((envelope.header.msg_flags & MSG_CTRUNC) != 0) {
    return fail_errno(EMFILE, "receiving a descriptor", "raise the limit on open files");
  }
  if (size != sizeof(Message)) return fail(EPROTO, "a message has the wrong size");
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
