#include "lib/tls/pem.h"

#include <openssl/err.h>
#include <openssl/pem.h>

#include <memory>

namespace itrace {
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

Owned<EVP_PKEY> private_key(const std::string& pem) {
  return {::PEM_read_bio_PrivateKey(reader(pem).get(), nullptr, no_passphrase, nullptr),
          ::EVP_PKEY_free};
}

}  // namespace

PemFindings examine_pem(const std::string& certificate, const std::string& key,
                        const std::string& authority) {
  const auto own = first_certificate(certificate);
  const auto secret = private_key(key);
  const PemFindings findings{
      .has_certificate = own != nullptr,
      .has_authority = first_certificate(authority) != nullptr,
      .has_key = secret != nullptr,
      .key_fits = own && secret && ::X509_check_private_key(own.get(), secret.get()) == 1,
      .expired = own && ::X509_cmp_current_time(::X509_get0_notAfter(own.get())) < 0};
  ::ERR_clear_error();  // gRPC would take what is left on this thread for a failure of its own.
  return findings;
}

}  // namespace itrace
