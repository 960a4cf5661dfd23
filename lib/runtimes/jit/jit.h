// Code that is compiled while it runs, as by the JVM, node and .NET.
#pragma once

#include "lib/symbols/runtime.h"

namespace itrace::decode {

std::unique_ptr<Runtime> make_jit(const Recording& recording);

}  // namespace itrace::decode
