// Gives up root, for good.
#pragma once

#include <sys/types.h>

#include "lib/base/error.h"

namespace itrace {

inline constexpr uid_t kNobody = 65534;

// Afterwards the process has no capability, can gain none, and cannot be traced or dumped.
// A stranger has a user id that no other process has, where the namespace has one to give.
Result<> become_nobody(bool as_stranger = false);

}  // namespace itrace
