// A folder in which gdb finds the saved code under its original paths.
#pragma once

#include <string>

#include "lib/past/image.h"

namespace itrace::debugger {

// Absolute, never leading upwards, and of characters that mean nothing to gdb, XML or a terminal.
std::string path_in_sysroot(std::string_view path);

// Also the debug files that lie beside the originals.
Result<> fill_sysroot(const past::Image& image, const std::string& folder);

}  // namespace itrace::debugger
