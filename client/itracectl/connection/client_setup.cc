#include "client/itracectl/connection/client_setup.h"

#include <sys/socket.h>

#include "lib/base/text.h"
#include "lib/base/unix_address.h"
#include "lib/tls/pem.h"

namespace itrace::ctl {

Result<UniqueFd> connect_unix(const std::string& path, Duration timeout) {
  ITRACE_TRY(address, unix_address(path, "--socket"));
  UniqueFd socket{::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  const timeval limit{std::chrono::ceil<std::chrono::seconds>(timeout).count(), 0};
  ::setsockopt(socket.get(), SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit));
  if (::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) == 0) {
    return socket;
  }
  const int cause = errno;
  if (cause == ENOENT || cause == ECONNREFUSED) {
    return fail(ECONNREFUSED, "no daemon is running at " + path,
                "start it with \"systemctl enable --now itraced\", or name another with --socket");
  }
  if (cause == EACCES) {
    return fail(cause, "permission denied for " + path,
                "run as root, or join the group itrace and log in again");
  }
  return fail_errno(cause, "connecting to " + path);
}

Result<> check_host(const std::string& host) {
  const std::size_t colon = host.rfind(':');
  if (colon != std::string::npos && colon > 0 &&
      parse_number<std::uint16_t>(std::string_view{host}.substr(colon + 1))) {
    return {};
  }
  return wrong_usage("--host " + host + " is not HOST:PORT");
}

Result<ClientCertificates> load_client_certificates(const Globals& globals) {
  if (globals.certificate.empty() || globals.key.empty() || globals.ca.empty()) {
    return wrong_usage("--host needs mutual TLS",
                       "give --cert, --key and --ca, or set ITRACE_CERT, ITRACE_KEY and ITRACE_CA");
  }
  ITRACE_TRY(certificate_pem, read_file(globals.certificate));
  ITRACE_TRY(key_pem, read_file(globals.key));
  ITRACE_TRY(ca_pem, read_file(globals.ca));
  const PemFindings found = examine_pem(certificate_pem, key_pem, ca_pem);
  if (!found.has_certificate)
    return fail(EINVAL, globals.certificate + " holds no PEM certificate");
  if (!found.has_authority) return fail(EINVAL, globals.ca + " holds no PEM certificate");
  if (!found.key_fits) {
    return fail(EINVAL, globals.key + " does not hold the key of " + globals.certificate,
                "give it as PEM, without a passphrase");
  }
  if (found.expired) {
    return fail(EKEYEXPIRED, globals.certificate + " has expired", "get a new certificate");
  }
  return ClientCertificates{std::move(certificate_pem), std::move(key_pem), std::move(ca_pem)};
}

}  // namespace itrace::ctl
