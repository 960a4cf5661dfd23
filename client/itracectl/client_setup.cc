#include "client/itracectl/client_setup.h"

#include <openssl/pem.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <memory>

#include "lib/base/text.h"

namespace itrace::ctl {
namespace {

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

Owned<BIO> reader(const std::string& text) {
  return {::BIO_new_mem_buf(text.data(), static_cast<int>(text.size())), ::BIO_free_all};
}

int no_passphrase(char* /*buffer*/, int /*size*/, int /*writing*/, void* /*data*/) { return -1; }

Owned<X509> first_certificate(const std::string& pem) {
  return {::PEM_read_bio_X509(reader(pem).get(), nullptr, no_passphrase, nullptr), ::X509_free};
}

}  // namespace

Result<UniqueFd> connect_unix(const std::string& path, Duration timeout) {
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  if (path.size() >= sizeof(address.sun_path)) return fail_errno(ENAMETOOLONG, path);
  path.copy(address.sun_path, path.size());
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
  const auto certificate = first_certificate(certificate_pem);
  if (!certificate) return fail(EINVAL, globals.certificate + " holds no PEM certificate");
  if (!first_certificate(ca_pem)) return fail(EINVAL, globals.ca + " holds no PEM certificate");
  const Owned<EVP_PKEY> key{
      ::PEM_read_bio_PrivateKey(reader(key_pem).get(), nullptr, no_passphrase, nullptr),
      ::EVP_PKEY_free};
  if (!key || ::X509_check_private_key(certificate.get(), key.get()) != 1) {
    return fail(EINVAL, globals.key + " does not hold the key of " + globals.certificate,
                "give it as PEM, without a passphrase");
  }
  if (::X509_cmp_current_time(::X509_get0_notAfter(certificate.get())) < 0) {
    return fail(EKEYEXPIRED, globals.certificate + " has expired", "get a new certificate");
  }
  return ClientCertificates{std::move(certificate_pem), std::move(key_pem), std::move(ca_pem)};
}

}  // namespace itrace::ctl
