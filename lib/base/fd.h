// Owned file descriptors, and whole reads and writes.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <string>
#include <utility>

#include "lib/base/bytes.h"
#include "lib/base/error.h"

namespace itrace {

class UniqueFd {
 public:
  UniqueFd() = default;
  explicit UniqueFd(int fd) : fd_(fd) {}
  UniqueFd(UniqueFd&& other) noexcept : fd_(other.release()) {}
  UniqueFd& operator=(UniqueFd&& other) noexcept {
    reset(other.release());
    return *this;
  }
  ~UniqueFd() { reset(); }

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }
  int release() { return std::exchange(fd_, -1); }
  void reset(int fd = -1) {
    if (fd_ >= 0) ::close(fd_);
    fd_ = fd;
  }

 private:
  int fd_ = -1;
};

// openat(2), always close-on-exec.
Result<UniqueFd> open_at(int dir, const std::string& path, int flags, mode_t mode = 0);
inline Result<UniqueFd> open_file(const std::string& path, int flags, mode_t mode = 0) {
  return open_at(AT_FDCWD, path, flags, mode);
}

// Reads to the end of the file. EFBIG if it holds more than `limit` bytes.
Result<std::string> read_all(int fd, std::size_t limit);
Result<std::string> read_file(const std::string& path, std::size_t limit = 1 << 20,
                              int dir = AT_FDCWD);

// Writes every byte, through short writes and EINTR.
Result<> write_all(int fd, Bytes bytes);
Result<> write_all_at(int fd, Bytes bytes, std::uint64_t offset);

// Durably, and whole or not at all. Only its owner can read it.
Result<> replace_file(const std::string& path, std::string_view content);

// The absolute path of a program that is installed, or was built, together with the running one.
Result<std::string> sibling_program(std::string_view name);

}  // namespace itrace
