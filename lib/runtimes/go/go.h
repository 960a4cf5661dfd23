// Go, which describes its functions in a table of its own, and runs them on stacks of its own.
#pragma once

#include "lib/symbols/runtime.h"

namespace itrace::decode {

std::unique_ptr<Runtime> make_go(const Recording& recording);

}  // namespace itrace::decode
