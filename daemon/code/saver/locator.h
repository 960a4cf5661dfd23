// Finds the very file that a process mapped, and refuses anything else that stands in its place.
#pragma once

#include <map>
#include <optional>

#include "daemon/code/saver/reach.h"
#include "daemon/code/wire.h"

namespace itrace::code {

struct Located {
  UniqueFd file;  // Empty if it is the version that the order calls known.
  Stamp stamp;
  std::uint32_t owner = 0;
  std::int64_t file_system = 0;  // As statfs names it.
  bool local = false;
  // The user and group that alone may examine it, if its mount shuts others out.
  std::optional<std::pair<std::uint32_t, std::uint32_t>>
      only_for{};  // NOLINT(readability-redundant-member-init)
  // It follows the file, and counts in the size of the stamp.
  std::string unwritten{};  // NOLINT(readability-redundant-member-init): optional.
};

class Locator {
 public:
  // ENOENT if the file is nowhere to be found, and ESTALE if it was rewritten after it was mapped.
  Result<Located> find_mapped(const Order& order);
  // ENOENT unless there is a regular file that the order's user owns, written since `mapped_at_ns`.
  // The first of `ancestors` is a thread of the process.
  static Result<Located> find_jit_map(const Order& order);

 private:
  MountTable mounts_;
  // By device, a process that lately had a file of it mapped: its root may lead to others.
  std::map<std::uint64_t, std::int32_t> witnesses_;
};

}  // namespace itrace::code
