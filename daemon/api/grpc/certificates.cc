#include "daemon/api/grpc/certificates.h"

#include <sys/stat.h>

#include "lib/base/fd.h"
#include "lib/base/log.h"
#include "lib/tls/pem.h"

namespace itrace::api {
namespace {

Result<std::string> read_setting(std::string_view key, const std::string& path) {
  const auto context = fmt::format("[remote] {}", key);
  const auto file = open_file(path, O_RDONLY | O_NONBLOCK);
  if (!file) return fail_in(context, file.error());
  auto text = read_all(file->get(), kMiB);
  if (!text) return fail_in(context, text.error());
  return text;
}

Result<> check(const RemoteConfig& config, const PemFiles& files) {
  const PemFindings found = examine_pem(files.certificate, files.key, files.client_ca);
  if (!found.has_certificate) {
    return fail(EINVAL, "[remote] certificate: " + config.certificate + " holds no certificate",
                "give a PEM file");
  }
  if (!found.has_authority) {
    return fail(EINVAL, "[remote] client_ca: " + config.client_ca + " holds no certificate",
                "give a PEM file");
  }
  if (!found.has_key) {
    return fail(EINVAL, "[remote] key: " + config.key + " holds no private key",
                "give a PEM file without a passphrase");
  }
  if (!found.key_fits) {
    return fail(EINVAL, "[remote] key: " + config.key + " is not the key of " + config.certificate);
  }
  // Only a warning, since it must not keep the daemon from recording.
  if (found.expired) {
    log::warn("[remote] certificate: {} has expired; clients will refuse it", config.certificate);
  }
  return {};
}

std::string stamp_of(const RemoteConfig& config) {
  std::string stamp;
  for (const std::string* path : {&config.certificate, &config.key, &config.client_ca}) {
    struct stat status {};
    ::stat(path->c_str(), &status);  // A missing file leaves zeros.
    stamp += fmt::format("{} {} {}.{};", status.st_ino, status.st_size, status.st_ctim.tv_sec,
                         status.st_ctim.tv_nsec);
  }
  return stamp;
}

}  // namespace

Result<PemFiles> load_pem_files(const RemoteConfig& config) {
  ITRACE_TRY(certificate, read_setting("certificate", config.certificate));
  ITRACE_TRY(key, read_setting("key", config.key));
  ITRACE_TRY(client_ca, read_setting("client_ca", config.client_ca));
  PemFiles files{std::move(certificate), std::move(key), std::move(client_ca)};
  ITRACE_CHECK(check(config, files));
  return files;
}

void Certificates::set(const RemoteConfig& config, PemFiles files) {
  const std::lock_guard lock{mutex_};
  config_ = config;
  stamp_.clear();
  files_ = std::make_shared<const PemFiles>(std::move(files));
}

std::shared_ptr<const PemFiles> Certificates::current() {
  // The loop calls set(), so the lock is not held while the disk is read.
  std::unique_lock lock{mutex_};
  const RemoteConfig config = config_;
  const std::string known = stamp_;
  auto old = files_;
  lock.unlock();
  const std::string stamp = stamp_of(config);
  if (stamp == known) return old;
  auto loaded = load_pem_files(config);

  lock.lock();
  if (files_ != old) return files_;
  stamp_ = stamp;
  if (!loaded) {
    log::warn("keeping the old certificates: {}", loaded.error().describe());
  } else if (*loaded != *old) {
    log::info("using the renewed certificates");
    files_ = std::make_shared<const PemFiles>(std::move(*loaded));
  }
  return files_;
}

}  // namespace itrace::api
