// The socket on which libitrace and itrace-crash-hook report. Anybody may connect, and is told
// nothing. A real-time thread of its own listens, so that traces can be stopped at once.
#pragma once

#include <sys/socket.h>

#include <list>
#include <memory>
#include <optional>

#include <chrono>

#include "daemon/loop/threads.h"
#include "lib/base/fd.h"
#include "lib/base/request_wire.h"

namespace itrace {

class Precaution;

struct SocketMessage {
  itrace_wire_message wire;
  ucred sender;
  std::chrono::steady_clock::time_point received;
  std::shared_ptr<void> connection;  // The sender waits, if it cares to, until this goes.
  std::shared_ptr<Precaution> precaution;
};

class RequestSocket {
 public:
  // Called on the socket's thread.
  using Handler = std::function<void(SocketMessage)>;

  static Result<std::unique_ptr<RequestSocket>> open(const std::string& runtime_dir,
                                                     Handler handler);
  RequestSocket(std::string path, UniqueFd listener, Handler handler);
  ~RequestSocket();

 private:
  struct Silent;

  void listen();
  void accept();
  // False if the sender has said nothing yet.
  bool read(const std::shared_ptr<UniqueFd>& connection);

  LoopThread thread_;
  std::string path_;
  UniqueFd listener_;
  Handler handler_;
  std::optional<FdWatch> watch_;
  Timer rest_;
  std::chrono::steady_clock::time_point batch_began_;
  int accepted_ = 0;  // In this batch.
  // Each connection that has been handed on shares this, which so counts them.
  std::shared_ptr<int> handed_on_ = std::make_shared<int>();
  std::list<std::unique_ptr<Silent>> silent_;
};

}  // namespace itrace
