// An owned memory mapping.
#pragma once

#include <utility>

#include "lib/base/bytes.h"
#include "lib/base/error.h"

namespace itrace {

inline constexpr std::size_t kPageSize = 4096;

class Mapping {
 public:
  // mmap(2) at an address of the kernel's choice.
  static Result<Mapping> create(int fd, std::size_t size, int protection, int flags,
                                std::uint64_t offset = 0);
  // The whole of a regular file, read-only. An empty file gives an empty mapping.
  static Result<Mapping> of_file(int fd);

  Mapping() = default;
  Mapping(Mapping&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  Mapping& operator=(Mapping&& other) noexcept;
  ~Mapping();

  MutableBytes bytes() const { return bytes_; }
  std::size_t size() const { return bytes_.size(); }
  explicit operator bool() const { return !bytes_.empty(); }

 private:
  MutableBytes bytes_;
};

}  // namespace itrace
