// A gRPC server on one thread that sleeps while nothing happens. gRPC's synchronous server starts a
// thread for each call and its callback server polls on a timer, so this uses a completion queue.
// Connections are accepted elsewhere, where their peers can be identified and counted. This header
// keeps gRPC out of its users.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "daemon/api/service/caller.h"
#include "daemon/api/service/mailbox.h"
#include "lib/base/fd.h"

namespace itrace::api {

class Certificates;
class GrpcServerImpl;

// A handle on a call, for any thread. Messages are serialised protobufs. Start one operation at a
// time; callbacks run on the server's thread. Once the call has ended, as by cancellation or its
// deadline, operations do nothing and callbacks are dropped.
class GrpcCall {
 public:
  GrpcCall(GrpcServerImpl& server, Mailbox mailbox, std::uint64_t key)
      : server_(&server), mailbox_(std::move(mailbox)), key_(key) {}

  // Null once the client has sent its last message.
  void read(std::function<void(std::optional<std::string>)> received) const;
  // Sends the response's headers, and owns `resource` until the call ends.
  void open(std::shared_ptr<void> resource, Task sent) const;
  // `sent` waits for the client to have room.
  void write(std::string message, Task sent) const;
  void finish_with(std::string message) const;
  void finish(Result<> outcome) const;

 private:
  GrpcServerImpl* server_;  // Used only by tasks, which do not run once it is gone.
  Mailbox mailbox_;
  std::uint64_t key_;
};

struct GrpcPeer {
  std::string address;  // "fd:7" without TLS, and otherwise "192.0.2.1:4711" or "[::1]:4711".
  std::vector<std::string> names;  // From its verified certificate.
};

class GrpcServer {
 public:
  // Both run on the server's thread.
  struct Hooks {
    std::function<Result<Caller>(const GrpcPeer&)> identify;
    // `method` is "/itrace.v1.Recorder/GetStatus".
    std::function<void(const std::string& method, const Caller&, const GrpcCall&)> serve;
  };

  // With `certificates`, which must outlive the server, every connection needs mutual TLS.
  static Result<std::unique_ptr<GrpcServer>> start(const std::string& thread_name, Hooks hooks,
                                                   Certificates* certificates);
  // Cancels the calls in progress.
  virtual ~GrpcServer() = default;

  // Takes over a connected, non-blocking socket.
  virtual void add_connection(UniqueFd socket) = 0;
  // Cancels the calls of those who have lost a role since they began.
  virtual void recheck_callers() = 0;
};

}  // namespace itrace::api
