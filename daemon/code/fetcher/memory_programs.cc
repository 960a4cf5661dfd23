#include "daemon/code/fetcher/memory_programs.h"

#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <vector>

#include "lib/base/units.h"

namespace itrace {
namespace {

constexpr std::size_t kMostHeld = 32;
constexpr std::uint64_t kLargest = 256 * kMiB;
constexpr std::chrono::seconds kHeldFor{10};

dev_t device_of_memfds() {
  const UniqueFd own{::memfd_create("itraced", MFD_CLOEXEC)};
  struct stat status {};
  return ::fstat(own.get(), &status) == 0 ? status.st_dev : 0;
}

}  // namespace

MemoryPrograms::MemoryPrograms() : device_(device_of_memfds()) {}

void MemoryPrograms::hold_program_of(std::int32_t pid) {
  auto file = open_file(fmt::format("/proc/{}/exe", pid), O_PATH);
  struct statx status {};
  if (!file ||
      ::statx(file->get(), "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_INO | STATX_SIZE,
              &status) != 0 ||
      makedev(status.stx_dev_major, status.stx_dev_minor) != device_ || status.stx_size > kLargest)
    return;
  const std::lock_guard lock{mutex_};
  if (by_inode_.size() < kMostHeld)
    by_inode_.emplace(status.stx_ino,
                      Held{std::move(*file), std::chrono::steady_clock::now() + kHeldFor});
}

int MemoryPrograms::find(dev_t device, std::uint64_t inode) const {
  const std::lock_guard lock{mutex_};
  const auto found = by_inode_.find(inode);
  return device == device_ && found != by_inode_.end() ? found->second.fd.get() : -1;
}

void MemoryPrograms::tidy() {
  std::vector<UniqueFd> ended;  // Freeing a file takes time, so it is done without the lock.
  const std::lock_guard lock{mutex_};
  for (auto& [inode, held] : by_inode_) {
    if (held.until < std::chrono::steady_clock::now()) ended.push_back(std::move(held.fd));
  }
  std::erase_if(by_inode_, [](const auto& entry) { return !entry.second.fd; });
}

}  // namespace itrace
