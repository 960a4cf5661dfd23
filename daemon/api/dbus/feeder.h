// Writes a stream to a descriptor that a client holds, as fast as the client reads.
#pragma once

#include <optional>

#include "daemon/api/service/mailbox.h"
#include "daemon/api/service/stream.h"
#include "lib/base/fd.h"

namespace itrace::api {

// For the bus's thread only. It uses a socket, since a pipe's reader can make its writer block.
class Feeder {
 public:
  // `started` gets the client's end. With `await_first`, that waits for the stream's first message,
  // so that a failure can still be reported. `ended` runs at the end of the stream, when the client
  // closes its end, or when it has read nothing for kStallTimeout. It may destroy the feeder.
  Feeder(Loop& loop, std::shared_ptr<Stream<std::string>> stream, bool await_first,
         Reply<UniqueFd> started, Task ended);
  Feeder(const Feeder&) = delete;
  Feeder& operator=(const Feeder&) = delete;
  ~Feeder() { mailbox_.close(); }

 private:
  bool start();
  void pull();
  void receive(Result<std::optional<std::string>> next);
  void flush();
  void end();

  Loop& loop_;
  Mailbox mailbox_;
  std::shared_ptr<Stream<std::string>> stream_;
  Reply<UniqueFd> started_;
  Task ended_;
  std::string unsent_;
  UniqueFd socket_;
  std::optional<FdWatch> watch_;
  Timer stall_;
};

}  // namespace itrace::api
