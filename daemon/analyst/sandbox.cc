#include "daemon/analyst/sandbox.h"

#include <seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include <csignal>
#include <memory>

#include "lib/base/fd.h"
#include "lib/base/nobody.h"
#include "lib/base/process_stat.h"
#include "lib/base/units.h"

namespace itrace::analyst {
namespace {

// Beyond what it has at its start. Files that are mapped privately count too.
constexpr rlim_t kMostData = 4 * kGiB;

Result<> filter_system_calls() {
  const std::unique_ptr<void, decltype(&::seccomp_release)> filter{
      ::seccomp_init(SCMP_ACT_ERRNO(EPERM)), &::seccomp_release};
  int failure = 0;
  const auto add = [&](std::uint32_t action, int call,
                       std::initializer_list<scmp_arg_cmp> conditions) {
    failure = std::min(failure, ::seccomp_rule_add_array(filter.get(), action, call,
                                                         static_cast<unsigned>(conditions.size()),
                                                         conditions.begin()));
  };
  for (const int call : {SCMP_SYS(read),         SCMP_SYS(pread64),
                         SCMP_SYS(write),        SCMP_SYS(pwrite64),
                         SCMP_SYS(lseek),        SCMP_SYS(ftruncate),
                         SCMP_SYS(fstat),        SCMP_SYS(close),
                         SCMP_SYS(dup),          SCMP_SYS(recvmsg),
                         SCMP_SYS(sendmsg),      SCMP_SYS(memfd_create),
                         SCMP_SYS(brk),          SCMP_SYS(mmap),
                         SCMP_SYS(munmap),       SCMP_SYS(mremap),
                         SCMP_SYS(mprotect),     SCMP_SYS(madvise),
                         SCMP_SYS(futex),        SCMP_SYS(getrandom),
                         SCMP_SYS(sysinfo),      SCMP_SYS(clock_gettime),
                         SCMP_SYS(getpid),       SCMP_SYS(gettid),
                         SCMP_SYS(rt_sigaction), SCMP_SYS(rt_sigprocmask),
                         SCMP_SYS(rt_sigreturn), SCMP_SYS(restart_syscall),
                         SCMP_SYS(exit_group)})
    add(SCMP_ACT_ALLOW, call, {});
  add(SCMP_ACT_ALLOW, SCMP_SYS(newfstatat), {{3, SCMP_CMP_EQ, AT_EMPTY_PATH, 0}});
  add(SCMP_ACT_ALLOW, SCMP_SYS(tgkill),
      {{0, SCMP_CMP_EQ, static_cast<scmp_datum_t>(::getpid()), 0}});
  for (const int command : {F_DUPFD_CLOEXEC, F_GETFD, F_SETFD, F_GETFL})
    add(SCMP_ACT_ALLOW, SCMP_SYS(fcntl), {{1, SCMP_CMP_EQ, static_cast<scmp_datum_t>(command), 0}});
  if (failure == 0) failure = ::seccomp_load(filter.get());
  if (failure != 0)
    return fail_errno(-failure, "limiting its system calls",
                      "use a kernel with CONFIG_SECCOMP_FILTER");
  return {};
}

}  // namespace

Result<> enter_sandbox() {
  const rlim_t most = memory_of(::getpid()).data_bytes + kMostData;
  const rlimit data{most, most};
  ::setrlimit(RLIMIT_DATA, &data);
  ITRACE_CHECK(become_nobody());
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  return filter_system_calls();
}

}  // namespace itrace::analyst
