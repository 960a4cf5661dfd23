// Careful ways to reach a file that somebody else controls.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "daemon/code/wire.h"
#include "lib/base/fd.h"

namespace itrace::code {

// Has the kernel kill this process when the daemon dies. Any change of credentials undoes it.
void die_with_parent();

// While it lives, file access is checked against this user. Without the capabilities for that, it
// changes nothing.
class AsUser {
 public:
  AsUser(std::uint32_t uid, std::uint32_t gid);
  AsUser(const AsUser&) = delete;
  AsUser& operator=(const AsUser&) = delete;
  ~AsUser();

 private:
  bool switched_;
};

// A FUSE mount without allow_other answers only to a process all of whose ids are its user's. While
// this lives, the process is one. It keeps its capabilities, so that user cannot trace it.
class AsMountOwner {
 public:
  AsMountOwner(std::uint32_t uid, std::uint32_t gid);
  AsMountOwner(const AsMountOwner&) = delete;
  AsMountOwner& operator=(const AsMountOwner&) = delete;
  ~AsMountOwner();

 private:
  const uid_t own_uid_ = ::geteuid();
  const gid_t own_gid_ = ::getegid();
};

// An O_PATH descriptor, which runs no driver and waits for no writer, for what is at `path` below
// `root`. It follows no symbolic link, no ".." and no automount.
Result<UniqueFd> pin_path(int root, std::string_view path);
// The same for the root of a process.
Result<UniqueFd> pin_root(std::int32_t pid);
// Opens a pinned regular file for reading.
Result<UniqueFd> open_pinned(int pinned);

Stamp stamp_of(const struct stat& status);

// The mounts of our own namespace.
class MountTable {
 public:
  struct Mount {
    std::uint64_t device = 0;
    std::string point;
    std::string type;
  };

  // At most a few. Reads the table again if it has changed.
  std::vector<Mount> of_device(std::uint64_t device);

 private:
  UniqueFd file_;
  std::vector<Mount> mounts_;
};

// Pins a file by its inode number and generation, wherever it is on ext4, XFS or tmpfs.
Result<UniqueFd> pin_inode(const MountTable::Mount& mount, std::uint64_t inode,
                           std::uint64_t generation);

}  // namespace itrace::code
