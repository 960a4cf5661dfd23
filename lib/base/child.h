// Runs a program in the foreground, for a command that must clean up after it.
#pragma once

#include <string>
#include <vector>

#include "lib/base/error.h"

namespace itrace {

// Searches PATH, waits, and returns the status as a shell would: 128 + N for signal N. Meanwhile
// SIGINT, SIGQUIT, SIGTERM and SIGHUP go to the program instead of ending this process.
Result<int> run_child(std::vector<std::string> words);

}  // namespace itrace
