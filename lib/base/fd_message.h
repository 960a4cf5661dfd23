// Messages on a Unix socket that carry at most one descriptor.
#pragma once

#include <span>

#include "lib/base/fd.h"

namespace itrace {

// A negative `fd` is none. `flags` are those of sendmsg(2).
Result<> send_message(int socket, Bytes message, int fd, int flags = 0);

struct ReceivedMessage {
  std::size_t size = 0;
  UniqueFd fd;
};
// ECONNRESET once the peer has gone.
Result<ReceivedMessage> receive_message(int socket, std::span<std::byte> room, int flags = 0);

}  // namespace itrace
