// Fetches a snapshot as an `.itrace` file, checks its SHA-256, and resumes after a lost connection.
#pragma once

#include "client/itracectl/connection/client.h"

namespace itrace::ctl {

struct Downloaded {
  std::string id;
  std::string file;
  std::uint64_t bytes = 0;
  std::string sha256;
};

inline bool names_stdout(const std::string& path) { return path == "-" || path == "/dev/stdout"; }

// Writes to `fd`, which need not be seekable.
Result<Downloaded> download_to_fd(Client& client, const std::string& id, int fd);

// The file appears whole or not at all, and only its owner may read it. An interrupted download
// leaves FILE.part, which the next one continues. "-" is stdout, and a folder gets ID.itrace.
Result<Downloaded> download_to_file(Client& client, const std::string& id, const std::string& path);

// Whether `path` could take a download, as far as that can be told beforehand.
Result<> check_destination(const std::string& path);

}  // namespace itrace::ctl
