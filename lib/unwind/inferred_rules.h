// Rules for code that has no unwind information, from what its instructions do.
#pragma once

#include "lib/arch/x86/frame_shape.h"
#include "lib/symbols/frame_rule.h"

namespace itrace::decode {

// The likelier comes first. Each is wrong if the code has misled it, as by a call that never
// returns.
std::vector<FrameRule> infer_rules(const x86::Code& code, std::uint64_t address,
                                   bool is_return_address);

}  // namespace itrace::decode
