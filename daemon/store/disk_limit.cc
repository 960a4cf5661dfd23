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

std::int64_t disk_ceiling(const std::optional<Limit>& keep_free, const DiskFigures& disk,
                          std::uint64_t stay_at) {
  const std::int64_t all = signed_size(disk.store) + signed_size(disk.free);
  const std::int64_t strict = all - signed_size(kept_free(keep_free, disk.size));
  if (keep_free) return strict;
  const std::int64_t allowance = signed_size(std::min(kAllowance, kLargestAllowance.of(disk.size)));
  return std::min(std::max({strict, allowance, signed_size(stay_at)}), all - allowance / 2);
}

}  // namespace itrace
