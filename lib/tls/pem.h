// Checks of PEM text before gRPC gets it, since gRPC's own errors name no cause.
#pragma once

#include <string>

namespace itrace {

struct PemFindings {
  bool has_certificate = false;
  bool has_authority = false;
  bool has_key = false;  // One that needs no passphrase.
  bool key_fits = false;
  bool expired = false;
};

PemFindings examine_pem(const std::string& certificate, const std::string& key,
                        const std::string& authority);

}  // namespace itrace
