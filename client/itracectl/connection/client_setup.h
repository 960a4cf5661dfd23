// What a connection needs before gRPC takes over, with clearer errors than gRPC would give.
#pragma once

#include "client/itracectl/connection/command.h"
#include "lib/base/fd.h"

namespace itrace::ctl {

Result<UniqueFd> connect_unix(const std::string& path, Duration timeout);

// Wrong usage unless `host` is HOST:PORT.
Result<> check_host(const std::string& host);

struct ClientCertificates {
  std::string certificate;
  std::string key;
  std::string ca;
};

// Reads the PEM files, and checks that the certificate is in date and that the key fits it.
Result<ClientCertificates> load_client_certificates(const Globals& globals);

}  // namespace itrace::ctl
