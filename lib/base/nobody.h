// Gives up root, for good.
#pragma once

#include <sys/types.h>

#include "lib/base/error.h"

namespace itrace {

inline constexpr uid_t kNobody = 65534;

// Afterwards the process has no capability, can gain none, and cannot be traced or dumped.
Result<> become_nobody();

}  // namespace itrace
