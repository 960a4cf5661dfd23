#include "lib/base/mapping.h"

#include <sys/mman.h>
#include <sys/stat.h>

namespace itrace {

Result<Mapping> Mapping::create(int fd, std::size_t size, int protection, int flags,
                                std::uint64_t offset) {
  void* address = ::mmap(nullptr, size, protection, flags, fd, static_cast<off_t>(offset));
  if (address == MAP_FAILED) return fail_errno(errno, "mapping memory");
  Mapping mapping;
  mapping.bytes_ = {static_cast<std::uint8_t*>(address), size};
  return mapping;
}

Result<Mapping> Mapping::of_file(int fd) {
  struct stat status {};
  if (::fstat(fd, &status) != 0) return fail_errno(errno, "examining a file");
  if (!S_ISREG(status.st_mode)) return fail(EINVAL, "not a regular file");
  if (status.st_size == 0) return Mapping{};
  return create(fd, static_cast<std::size_t>(status.st_size), PROT_READ, MAP_PRIVATE);
}

Mapping& Mapping::operator=(Mapping&& other) noexcept {
  Mapping old{std::move(other)};
  std::swap(bytes_, old.bytes_);
  return *this;
}

Mapping::~Mapping() {
  if (!bytes_.empty()) ::munmap(bytes_.data(), bytes_.size());
}

}  // namespace itrace
