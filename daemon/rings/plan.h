// Fits the rings, and one copy of them, into the memory limit.
#pragma once

#include <cstdint>
#include <vector>

#include "lib/base/error.h"

namespace itrace {

// One kind of ring, of which each of `cpus` CPUs has one.
struct RingDemand {
  std::uint64_t bytes = 0;     // A power of two.
  std::uint64_t smallest = 0;  // It is not halved below this.
  bool copied = false;         // A snapshot copies it.
  std::size_t cpus = 0;
  // For a ring that holds no history: it is halved down to this before any history is.
  std::uint64_t modest = 0;
};

// The rings with their user pages, and the copy.
std::uint64_t memory_needed(const std::vector<RingDemand>& rings);

// Halves rings, the largest first and history last, until everything fits. ENOMEM if the smallest
// do not.
Result<> shrink_to_fit(std::vector<RingDemand>& rings, std::uint64_t limit);

}  // namespace itrace
