// CPython, whose calls BPF has copied from the heap.
#pragma once

#include "lib/symbols/runtime.h"

namespace itrace::decode {

std::unique_ptr<Runtime> make_python(const Recording& recording);

}  // namespace itrace::decode
