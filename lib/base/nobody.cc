#include "lib/base/nobody.h"

#include <grp.h>
#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <tuple>

namespace itrace {

Result<> become_nobody(uid_t user) {
  // A container or a unit may have no other user to become. Its root still loses its capabilities.
  std::ignore = ::setgroups(0, nullptr);
  const auto become = [](uid_t id) {
    return ::setresgid(id, id, id) == 0 && ::setresuid(id, id, id) == 0;
  };
  const bool changed = become(user) || become(kNobody);
  if (!changed && errno != EPERM && errno != EINVAL) return fail_errno(errno, "giving up root");
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> none{};
  if (::syscall(SYS_capset, &header, none.data()) != 0 ||
      ::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 || ::prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) != 0) {
    return fail_errno(errno, "giving up root's capabilities");
  }
  return {};
}

}  // namespace itrace
