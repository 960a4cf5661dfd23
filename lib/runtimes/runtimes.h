// The table of runtimes.
#pragma once

#include "lib/symbols/runtime.h"

namespace itrace::decode {

// `recording` must outlive them.
Runtimes make_runtimes(const Recording& recording);

}  // namespace itrace::decode
