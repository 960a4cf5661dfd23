// How much memory a process has, by /proc.
#pragma once

#include <cstdint>

namespace itrace {

struct ProcessMemory {
  std::uint64_t private_bytes = 0;  // Resident, and of no file.
  std::uint64_t data_bytes = 0;     // Private and writable, whether resident or not.
};

// Zeros if it has gone.
ProcessMemory memory_of(int pid);

}  // namespace itrace
