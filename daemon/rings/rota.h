// Which CPUs the watchdog looks at, and when. A look interrupts the CPU, so CPUs take turns, and
// the cost at rest does not grow with the machine.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "lib/probe/machine.h"

namespace itrace {

class Rota {
 public:
  static constexpr std::size_t kCpusPerTurn = 8;

  // The CPUs to look at now, in order: all that are online if `thorough`, and else those that have
  // waited longest and are not isolated.
  std::vector<int> take_turn(const Cpus& cpus, bool thorough, std::uint64_t now_ns);
  // Every CPU that takes turns has had one at this time or later.
  std::uint64_t all_seen_since() const { return all_seen_since_; }

 private:
  std::map<int, std::uint64_t> seen_ns_;
  std::uint64_t all_seen_since_ = 0;
};

}  // namespace itrace
