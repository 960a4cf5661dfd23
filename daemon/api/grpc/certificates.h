// The certificates of the remote endpoint, which follow their files.
#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "daemon/config/config.h"

namespace itrace::api {

struct PemFiles {
  std::string certificate;
  std::string key;
  std::string client_ca;

  bool operator==(const PemFiles&) const = default;
};

// Reads the files, and checks that each holds what it should and that the key fits.
Result<PemFiles> load_pem_files(const RemoteConfig& config);

// Any thread.
class Certificates {
 public:
  void set(const RemoteConfig& config, PemFiles files);
  // Loads the files again if they have changed. While they are not valid, as in the middle of a
  // renewal, the last good ones stay. Touches the disk. Never null after set().
  std::shared_ptr<const PemFiles> current();

 private:
  std::mutex mutex_;
  RemoteConfig config_;
  std::string stamp_;  // Changes when a file does.
  std::shared_ptr<const PemFiles> files_;
};

}  // namespace itrace::api
