// V8 writes its jitdump through stdio and never flushes it, so the functions that it has compiled
// last, which are often the hottest, are in no file.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace itrace::code {

// What the process has in glibc's buffer for the file of that name, up to 64 KiB. Empty if there is
// nothing, or its memory cannot be read.
std::string unwritten_bytes(std::int32_t tid, std::string_view name);

}  // namespace itrace::code
