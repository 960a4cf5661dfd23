#include "lib/base/fd_message.h"

#include <sys/socket.h>

#include <array>
#include <cstring>

namespace itrace {
namespace {

// One message and room for one descriptor.
struct Envelope {
  Envelope(void* data, std::size_t size) : part{data, size} {
    header.msg_iov = &part;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = control.size();
  }

  iovec part;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{};
};

}  // namespace

Result<> send_message(int socket, Bytes message, int fd, int flags) {
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): sendmsg only reads it.
  Envelope envelope{const_cast<std::uint8_t*>(message.data()), message.size()};
  if (fd >= 0) {
    cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    rights->cmsg_len = CMSG_LEN(sizeof fd);
    std::memcpy(CMSG_DATA(rights), &fd, sizeof fd);
  } else {
    envelope.header.msg_controllen = 0;
  }
  if (TEMP_FAILURE_RETRY(::sendmsg(socket, &envelope.header, MSG_NOSIGNAL | flags)) < 0) {
    return fail_errno(errno, "sending");
  }
  return {};
}

Result<ReceivedMessage> receive_message(int socket, std::span<std::byte> room, int flags) {
  Envelope envelope{room.data(), room.size()};
  const ssize_t size =
      TEMP_FAILURE_RETRY(::recvmsg(socket, &envelope.header, MSG_CMSG_CLOEXEC | flags));
  if (size <= 0) return fail_errno(size == 0 ? ECONNRESET : errno, "receiving");
  ReceivedMessage received{static_cast<std::size_t>(size), {}};
  if (const cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header);
      rights != nullptr && rights->cmsg_type == SCM_RIGHTS) {
    int fd = -1;
    std::memcpy(&fd, CMSG_DATA(rights), sizeof fd);
    received.fd.reset(fd);
  }
  if ((envelope.header.msg_flags & MSG_CTRUNC) != 0) {
    return fail_errno(EMFILE, "receiving a descriptor", "raise the limit on open files");
  }
  return received;
}

}  // namespace itrace
