// Opens the files that a recording names.
#pragma once

#include <functional>
#include <string>

#include "lib/base/error.h"
#include "lib/base/fd.h"

namespace itrace {

// For reading. Does not so much as open a device or a FIFO, so the path may be anybody's.
Result<UniqueFd> open_regular_file(const std::string& path);

// For a process that has given up its rights: open_regular_file() then asks `opener` first. It is
// called on any thread, and is set and cleared while there is only one.
void open_files_through(std::function<Result<UniqueFd>(const std::string&)> opener);

// Likewise, for files that are not on this machine. It is asked before all else, and gives no
// descriptor for a path that is not one of its own.
void supply_files_through(std::function<UniqueFd(const std::string&)> supplier);

}  // namespace itrace
