// Rust: which frames are its standard library's, and what a program has panicked with.
#pragma once

#include "lib/symbols/runtime.h"

namespace itrace::decode {

std::unique_ptr<Runtime> make_rust(const Recording& recording);

}  // namespace itrace::decode
