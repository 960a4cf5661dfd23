// The folders of the state directory, and who may read what is made in them.
#pragma once

#include <sys/stat.h>

#include <optional>
#include <string>

#include "lib/base/error.h"
#include "lib/base/fd.h"

namespace itrace {

struct StoreLayout {
  // Makes what is missing, takes the lock and empties `incomplete`.
  static Result<StoreLayout> open(const std::string& state_dir);

  // Makes anew the folders that somebody has removed, under the same descriptors, and tells whether
  // there were any.
  Result<bool> mend() const;

  // Lets root and the group `itrace` read a file or folder, and nobody else, whatever the umask.
  Result<> share(int dir, const std::string& name, bool folder) const;

  std::string path;  // Absolute.
  std::optional<gid_t> readers;
  UniqueFd root;        // Holds the lock.
  UniqueFd snapshots;   // A folder for each id.
  UniqueFd pins;        // An empty file for each pinned id.
  UniqueFd index;       // A file for each id, which can be rebuilt from the snapshot.
  UniqueFd code;        // A file for each digest.
  UniqueFd summaries;   // An Analysis for each crash that has one.
  UniqueFd incomplete;  // What is being written or deleted.
};

// What a file takes on disk, and no less than its length.
std::uint64_t disk_bytes(const struct stat& status);

// fsync(2), with an error that names `what`.
Result<> make_durable(int fd, std::string_view what);

}  // namespace itrace
