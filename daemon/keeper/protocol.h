// What the daemon and the keeper say to each other, over a SOCK_SEQPACKET socket.
//
// A running keeper outlives upgrades of the daemon, so every later daemon must speak version 1.
#pragma once

#include <cstdint>
#include <string>

#include "lib/base/error.h"
#include "lib/base/fd.h"

namespace itrace::keeper {

inline constexpr std::uint32_t kProtocolVersion = 1;
inline constexpr std::size_t kMaxItems = 1 << 17;

enum class Operation : std::uint32_t {
  kList = 1,  // Answered by a kItem for everything held, and then kDone.
  kHold = 2,  // Keeps the attached descriptor under `key`, and maps its rings.
  kDrop = 3,  // Frees `key` before it answers.
  kQuit = 4,  // Frees everything, answers and exits.
  kItem = 5,
  kDone = 6,  // `error` is an errno value, or zero.
};

struct Message {
  std::uint32_t version = kProtocolVersion;
  Operation operation = Operation::kDone;
  std::uint64_t key = 0;
  // Sizes travel only towards the keeper, and the kernel refuses wrong ones. Zero means no ring.
  std::uint64_t data_bytes = 0;  // With the user page.
  std::uint64_t aux_offset = 0;
  std::uint64_t aux_bytes = 0;
  std::int32_t error = 0;
  std::uint32_t reserved = 0;
};
static_assert(sizeof(Message) == 48);

struct Received {
  Message message;
  UniqueFd fd;
};

// Both fail with ETIMEDOUT if the peer keeps them waiting for five seconds.
Result<> send(int socket, const Message& message, int fd = -1);
// ECONNRESET if the peer has gone.
Result<Received> receive(int socket);

std::string socket_path(const std::string& runtime_dir);

// The peer's pid, provided that it runs as root or as our own user.
Result<int> trusted_peer(int socket);

}  // namespace itrace::keeper
