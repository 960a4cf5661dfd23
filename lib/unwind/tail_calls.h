// A function that ends by jumping to its callee leaves no frame. But its caller's call still names
// it.
#pragma once

#include "lib/unwind/unwinder.h"

namespace itrace::decode {

// The sample's frames, with those of such functions among them.
std::vector<StackFrame> with_tail_calls(const std::vector<StackFrame>& frames, const Sample& sample,
                                        const SymbolIndex& symbols);

}  // namespace itrace::decode
