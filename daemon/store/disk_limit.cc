#include "daemon/store/disk_limit.h"

#include <algorithm>

namespace itrace {
namespace {

constexpr Limit kAutoKeepFree{.percent = 20};
constexpr std::uint64_t kAllowance = 256 * kMiB;
// On a small disk too, the allowance must end above 15%.
constexpr Limit kLargestAllowance{.percent = 4};

}  // namespace

std::int64_t signed_size(std::uint64_t bytes) {
  return static_cast<std::int64_t>(std::min<std::uint64_t>(bytes, INT64_MAX / 4));
}

std::uint64_t kept_free(const std::optional<Limit>& keep_free, std::uint64_t disk_size) {
  return keep_free.value_or(kAutoKeepFree).of(disk_size);
}

DiskLimit::Ceilings DiskLimit::look(const std::optional<Limit>& keep_free,
                                    const DiskFigures& disk) {
  const std::int64_t store = signed_size(disk.store);
  const std::int64_t all = store + signed_size(disk.free);
  const std::int64_t strict = all - signed_size(kept_free(keep_free, disk.size));
  if (keep_free) return {strict, strict};
  const std::int64_t allowance = signed_size(std::min(kAllowance, kLargestAllowance.of(disk.size)));
  // A store that is just beyond the line has probably used its allowance before a restart.
  if (!held_) held_ = store - strict <= allowance ? std::max<std::int64_t>(strict, 0) : store;
  held_ = store <= strict ? store : std::min(*held_, store);
  const std::int64_t most = all - allowance / 2;
  return {std::min(std::max(strict, *held_) + allowance, most),
          std::min(std::max(strict, allowance), most)};
}

}  // namespace itrace
