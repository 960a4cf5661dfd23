// How much of its file system the store may take, under keep_free.
#pragma once

#include <cstdint>
#include <optional>

#include "daemon/config/config.h"

namespace itrace {

struct DiskFigures {
  std::uint64_t size = 0;
  std::uint64_t free = 0;
  std::uint64_t store = 0;  // What the store has on it.
};

// What keep_free asks for. "auto" is a fifth of the disk, well above the 15% at which the kubelet
// evicts pods.
std::uint64_t kept_free(const std::optional<Limit>& keep_free, std::uint64_t disk_size);

// The size that the store may reach; it may be negative. A given keep_free is exact. With "auto", a
// crash on a fullish disk is still saved: the store may always have a small allowance, or replace
// what it holds up to `stay_at`, unless that would take the last of the disk.
std::int64_t disk_ceiling(const std::optional<Limit>& keep_free, const DiskFigures& disk,
                          std::uint64_t stay_at);

// As a signed number, small enough to add a few.
std::int64_t signed_size(std::uint64_t bytes);

}  // namespace itrace
