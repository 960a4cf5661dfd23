// Folded stacks, the input of flame graph tools: "thread;outer;inner WEIGHT", a line a stack.
#pragma once

#include <functional>
#include <string_view>

#include "lib/base/error.h"
#include "lib/decode/filter.h"
#include "lib/decode/flow.h"
#include "lib/decode/symbol_index.h"

namespace itrace::decode {

// The weight is a number of samples. A recording that has PT and no samples gives the nanoseconds
// spent in each stack of the trace instead. Lines are sorted, and memory grows with the number of
// different stacks. Of `options`, it uses `jobs` and `progress`. Stops at `write`'s first failure.
Result<> write_folded(const Recording& recording, const SymbolIndex& symbols, const Filter& filter,
                      const FlowOptions& options,
                      const std::function<Result<>(std::string_view)>& write);

}  // namespace itrace::decode
