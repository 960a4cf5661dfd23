// The quotas of [code].
#pragma once

#include "daemon/code/code_cache.h"
#include "daemon/store/code_shelf.h"

namespace itrace::code {

// A copy that is about to be made, or is being made.
struct Claim {
  std::uint64_t bytes = 0;
  std::uint32_t owner = 0;
  bool needed = false;  // By a snapshot. It then displaces any code that is only cached.
};

// Makes room on the shelf for `claim` beside those `under_way`, or fails with EDQUOT and deletes
// nothing.
Result<> fit_quotas(CodeShelf& shelf, const CodeConfig& config, std::uint64_t store_size,
                    const Claim& claim, const std::vector<Claim>& under_way);

}  // namespace itrace::code
