// Gives up root, for good.
#pragma once

#include <sys/types.h>

#include "lib/base/error.h"

namespace itrace {

inline constexpr uid_t kNobody = 65534;
// systemd leaves the ids from here on unused. The first is itraced-courier's, as in
// systemd/itraced.sysusers, and with a pid added one is that process's own.
inline constexpr uid_t kFirstUnusedUser = 0x70000000;
inline constexpr uid_t kCourierUser = kFirstUnusedUser;

// Afterwards the process has no capability, can gain none, and cannot be traced or dumped.
// It becomes `user`, where the namespace has that id to give.
Result<> become_nobody(uid_t user = kNobody);

}  // namespace itrace
