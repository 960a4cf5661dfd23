// The socket on which libitrace and itrace-crash-hook report. Anybody may connect, and is told
// nothing. Loop thread only.
#pragma once

#include <sys/socket.h>

#include <list>
#include <memory>
#include <optional>

#include "daemon/loop/loop.h"
#include "lib/base/fd.h"
#include "lib/base/request_wire.h"

namespace itrace {

class RequestSocket {
 public:
  // The sender waits, if it cares to, until `connection` is destroyed.
  using Handler = std::function<void(const itrace_wire_message&, const ucred& sender,
                                     std::shared_ptr<void> connection)>;

  static Result<std::unique_ptr<RequestSocket>> open(Loop& loop, const std::string& runtime_dir,
                                                     Handler handler);
  RequestSocket(Loop& loop, std::string path, UniqueFd listener, Handler handler);
  ~RequestSocket();

 private:
  struct Silent;

  void listen();
  void accept();
  // False if the sender has said nothing yet.
  bool read(const std::shared_ptr<UniqueFd>& connection);

  Loop& loop_;
  std::string path_;
  UniqueFd listener_;
  Handler handler_;
  std::optional<FdWatch> watch_;
  Timer rest_;
  std::list<std::unique_ptr<Silent>> silent_;
};

}  // namespace itrace
