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

// The sizes that the store may reach; they may be negative. A given keep_free is exact. With
// "auto", a crash on a fullish disk is still saved: snapshots may take a small allowance beyond
// what the store held when the disk last had room, unless that would take the last of the disk.
class DiskLimit {
 public:
  struct Ceilings {
    std::int64_t for_snapshots = 0;
    std::int64_t for_cache = 0;
  };

  Ceilings look(const std::optional<Limit>& keep_free, const DiskFigures& disk);

 private:
  std::optional<std::int64_t> held_;  // The least since the disk last had room.
};

// As a signed number, small enough to add a few.
std::int64_t signed_size(std::uint64_t bytes);

}  // namespace itrace
