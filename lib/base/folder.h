// Files below a folder that is held by descriptor. Nothing here follows a symbolic link.
#pragma once

#include <sys/stat.h>

#include <string>
#include <string_view>
#include <vector>

#include "lib/base/error.h"
#include "lib/base/fd.h"

namespace itrace {

inline constexpr std::size_t kMaxFolderDepth = 16;
inline constexpr std::size_t kMaxFolderEntries = 200000;

// Whether `name` is a relative path with no empty, "." or ".." part, and at most kMaxFolderDepth.
bool is_inner_path(std::string_view name);

// Opens a regular file for reading. It never blocks on a FIFO.
Result<UniqueFd> open_regular(int dir, const std::string& name);

// The names in a folder, sorted. EFBIG past `limit`.
Result<std::vector<std::string>> list_folder(int dir, std::size_t limit = kMaxFolderEntries);

struct FolderEntry {
  std::string path;  // Relative.
  struct stat status {};
};

// Everything below `dir`, in a fixed order, with each folder before what it holds. EFBIG past
// kMaxFolderEntries or kMaxFolderDepth.
Result<std::vector<FolderEntry>> walk_folder(int dir);

// Removes a file, or a folder with all that it holds. It is no error if there is none.
Result<> remove_tree(int dir, const std::string& name);

}  // namespace itrace
