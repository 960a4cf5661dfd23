#include "lib/base/fd.h"

#include <fmt/core.h>

#include <array>
#include <climits>
#include <cstdio>

#include "lib/base/text.h"

namespace itrace {

Result<UniqueFd> open_at(int dir, const std::string& path, int flags, mode_t mode) {
  const int fd = ::openat(dir, path.c_str(), flags | O_CLOEXEC, mode);
  const int cause = errno;
  if (fd < 0) return fail_errno(cause, "opening " + printable(path));
  return UniqueFd{fd};
}

Result<std::string> read_all(int fd, std::size_t limit) {
  std::string text;
  std::array<char, 16384> chunk;
  while (true) {
    const ssize_t got = ::read(fd, chunk.data(), chunk.size());
    if (got == 0) return text;
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) return fail_errno(errno, "reading");
    text.append(chunk.data(), static_cast<std::size_t>(got));
    if (text.size() > limit) return fail(EFBIG, fmt::format("larger than {} bytes", limit));
  }
}

Result<std::string> read_file(const std::string& path, std::size_t limit, int dir) {
  ITRACE_TRY(fd, open_at(dir, path, O_RDONLY));
  auto text = read_all(fd.get(), limit);
  if (!text) return fail_in(printable(path), text.error());
  return text;
}

Result<> write_all(int fd, Bytes bytes) {
  while (!bytes.empty()) {
    const ssize_t put = ::write(fd, bytes.data(), bytes.size());
    if (put < 0 && errno == EINTR) continue;
    if (put < 0) return fail_errno(errno, "writing");
    bytes = bytes.subspan(static_cast<std::size_t>(put));
  }
  return {};
}

Result<> write_all_at(int fd, Bytes bytes, std::uint64_t offset) {
  while (!bytes.empty()) {
    const ssize_t put = ::pwrite(fd, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (put < 0 && errno == EINTR) continue;
    if (put < 0) return fail_errno(errno, "writing");
    bytes = bytes.subspan(static_cast<std::size_t>(put));
    offset += static_cast<std::uint64_t>(put);
  }
  return {};
}

Result<> replace_file(const std::string& path, std::string_view content) {
  const std::string draft = path + ".new";
  ITRACE_TRY(file, open_file(draft, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW, 0600));
  Result<> written = write_all(file.get(), bytes_of(content));
  if (written && (::fdatasync(file.get()) != 0 || ::rename(draft.c_str(), path.c_str()) != 0))
    written = fail_errno(errno, "writing " + path);
  if (!written) ::unlink(draft.c_str());
  return written;
}

Result<std::string> sibling_program(std::string_view name) {
  std::array<char, PATH_MAX> self{};
  if (::readlink("/proc/self/exe", self.data(), self.size() - 1) < 0) {
    return fail_errno(errno, "reading /proc/self/exe", "mount /proc");
  }
  const std::string_view path = self.data();
  const std::string_view folder = path.substr(0, path.rfind('/'));
  for (const char* step : {"", "/../bin", "/../sbin", "/../libexec/itraced"}) {
    std::string candidate = fmt::format("{}{}/{}", folder, step, name);
    if (::access(candidate.c_str(), X_OK) == 0) return candidate;
  }
  return fail(ENOENT, fmt::format("{} is not installed beside {}", name, printable(path)),
              "reinstall itraced");
}

}  // namespace itrace
