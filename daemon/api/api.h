// Everything that faces clients: gRPC on the unix socket and over TLS, D-Bus, and metrics.
#pragma once

#include <memory>
#include <string>

#include "daemon/config/config.h"
#include "lib/base/error.h"
#include "lib/base/fd.h"

namespace itrace {

class Loop;
class RecorderControl;
class Store;

// Created, configured and destroyed on the loop's thread. It is destroyed after the loop has
// stopped and before the recorder and the store are, and fails the calls still in progress.
class Api {
 public:
  struct Options {
    std::string socket_path;
    UniqueFd activated_socket;  // Already listening, if systemd passed one.
  };

  static Result<std::unique_ptr<Api>> start(Loop& loop, RecorderControl& recorder, Store& store,
                                            const Config& config, Options options);
  // Checks what the parser cannot, such as the certificates. Changes nothing.
  static Result<> check(const Config& config);
  virtual ~Api() = default;

  // On failure, the old settings stay in force.
  virtual Result<> configure(const Config& config) = 0;
};

}  // namespace itrace
