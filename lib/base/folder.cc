#include "lib/base/folder.h"

#include <dirent.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <climits>

#include "lib/base/text.h"

namespace itrace {
namespace {

constexpr int kFolderFlags = O_RDONLY | O_DIRECTORY | O_NOFOLLOW;

// NOLINTNEXTLINE(misc-no-recursion): bounded by kMaxFolderDepth.
Result<> walk(int dir, const std::string& prefix, std::size_t depth,
              std::vector<FolderEntry>& entries) {
  ITRACE_TRY(names, list_folder(dir));
  for (const std::string& name : names) {
    if (depth > kMaxFolderDepth || entries.size() >= kMaxFolderEntries) {
      return fail(EFBIG, "the folder holds too many files, or is nested too deeply");
    }
    FolderEntry entry{.path = prefix + name};
    if (::fstatat(dir, name.c_str(), &entry.status, AT_SYMLINK_NOFOLLOW) != 0) {
      const int cause = errno;
      return fail_errno(cause, "examining " + printable(entry.path));
    }
    entries.push_back(entry);
    if (!S_ISDIR(entry.status.st_mode)) continue;
    ITRACE_TRY(inner, open_at(dir, name, kFolderFlags));
    ITRACE_CHECK(walk(inner.get(), entry.path + "/", depth + 1, entries));
  }
  return {};
}

// NOLINTNEXTLINE(misc-no-recursion): bounded by `depth`.
Result<> remove_below(int dir, const std::string& name, std::size_t depth) {
  if (::unlinkat(dir, name.c_str(), 0) == 0 || errno == ENOENT) return {};
  if (errno == EISDIR && depth <= 2 * kMaxFolderDepth) {
    ITRACE_TRY(inner, open_at(dir, name, kFolderFlags));
    ITRACE_TRY(names, list_folder(inner.get(), SIZE_MAX));
    for (const std::string& each : names) ITRACE_CHECK(remove_below(inner.get(), each, depth + 1));
    if (::unlinkat(dir, name.c_str(), AT_REMOVEDIR) == 0) return {};
  }
  const int cause = errno;
  return fail_errno(cause, "removing " + printable(name));
}

}  // namespace

bool is_inner_path(std::string_view name) {
  if (name.size() >= PATH_MAX || name.find('\0') != std::string_view::npos) return false;
  const auto parts = split(name, '/');
  const auto slashes = static_cast<std::size_t>(std::count(name.begin(), name.end(), '/'));
  return parts.size() == slashes + 1 && parts.size() <= kMaxFolderDepth &&
         std::none_of(parts.begin(), parts.end(),
                      [](std::string_view part) { return part == "." || part == ".."; });
}

Result<UniqueFd> open_regular(int dir, const std::string& name) {
  ITRACE_TRY(fd, open_at(dir, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY));
  struct stat status {};
  if (::fstat(fd.get(), &status) != 0 || !S_ISREG(status.st_mode)) {
    return fail(EBADMSG, printable(name) + " is not a regular file");
  }
  return std::move(fd);
}

Result<std::vector<std::string>> list_folder(int dir, std::size_t limit) {
  // A descriptor of our own, since reading moves its position.
  ITRACE_TRY(own, open_at(dir, ".", kFolderFlags));
  std::vector<std::string> names;
  std::array<std::uint8_t, 8192> buffer;
  while (true) {
    const ssize_t got = ::getdents64(own.get(), buffer.data(), buffer.size());
    if (got < 0) return fail_errno(errno, "listing a folder");
    if (got == 0) break;
    const Bytes records{buffer.data(), static_cast<std::size_t>(got)};
    for (std::size_t at = 0; at < records.size();
         at += load<std::uint16_t>(records, at + offsetof(dirent64, d_reclen))) {
      const std::string_view name = load_string(records, at + offsetof(dirent64, d_name));
      if (name != "." && name != "..") names.emplace_back(name);
    }
    if (names.size() > limit) {
      return fail(EFBIG, fmt::format("a folder holds more than {} files", limit));
    }
  }
  std::sort(names.begin(), names.end());
  return names;
}

Result<std::vector<FolderEntry>> walk_folder(int dir) {
  std::vector<FolderEntry> entries;
  ITRACE_CHECK(walk(dir, "", 1, entries));
  return entries;
}

Result<> remove_tree(int dir, const std::string& name) { return remove_below(dir, name, 0); }

}  // namespace itrace
