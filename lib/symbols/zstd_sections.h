#pragma once

#include <string>

#include "lib/base/bytes.h"

namespace itrace::decode {

// A copy of an ELF file, with those sections at its end. Empty if it has none, or they are damaged
// or make over 4 GiB.
std::string with_zstd_sections_inflated(Bytes image);

}  // namespace itrace::decode
