// The input is what gdb sends, about the seeds' snapshot.
#include <sys/socket.h>

#include <cstdlib>

#include "lib/base/fd.h"
#include "lib/debugger/server.h"
#include "tests/fuzz/seed_snapshot.h"

namespace itrace::debugger {

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const decode::Recording& recording = decode::seed_snapshot();
  static const past::Image image{recording, *recording.thread_at(11, 0)->process};
  static const decode::SymbolIndex symbols{recording};
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) != 0) std::abort();
  const UniqueFd gdb{ends[0]};
  const UniqueFd stub{ends[1]};
  if (!write_all(gdb.get(), {data, size})) std::abort();
  ::shutdown(gdb.get(), SHUT_WR);
  // Nobody reads the answers, so the server gives up once the socket is full.
  ::fcntl(stub.get(), F_SETFL, O_NONBLOCK);
  const decode::Memory none;
  Machine machine{image, symbols, none};
  serve(machine, stub.get());
  return 0;
}

}  // namespace itrace::debugger
