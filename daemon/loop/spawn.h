// Starts a helper program with none of the daemon's descriptors, signal state or environment.
#pragma once

#include <string>
#include <vector>

#include "lib/base/error.h"

namespace itrace {

struct SpawnOptions {
  std::vector<std::string> arguments;  // The first is the program's path.
  int input = -1;                      // Its stdin; /dev/null if negative.
  int output = -1;                     // Its stdout and stderr, likewise.
};

// Returns the pid, for the caller to reap. The child has a session of its own, so that a signal
// to the daemon's process group misses it.
Result<int> spawn_detached(const SpawnOptions& options);

}  // namespace itrace
