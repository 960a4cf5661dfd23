// What /proc counts of a process, read without waiting for its memory map.
#pragma once

#include <cstdint>
#include <optional>

namespace itrace {

struct ProcessMemory {
  std::uint64_t private_bytes = 0;  // Resident, and of no file.
  std::uint64_t data_bytes = 0;     // Private and writable, whether resident or not.
};

// Zeros if it has gone.
ProcessMemory memory_of(int pid);

// These wait for an exec of the process.
// A number of /proc/PID/stat, by its place in proc(5).
std::optional<std::int64_t> stat_number(int pid, std::size_t place);
// Whether it runs or is ready to.
bool wants_cpu(int pid);
// Whether it sleeps by its own choice, or has ended.
bool is_idle(int pid);

}  // namespace itrace
