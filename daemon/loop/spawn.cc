#include "daemon/loop/spawn.h"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <array>
#include <csignal>

#include "lib/base/fd.h"

namespace itrace {
namespace {

constexpr long kNobody = 65534;

// Raw system calls: libc's would try to change the other threads, which the child does not have.
bool become_nobody() {
  if (::getpriority(PRIO_PROCESS, 0) < 0) ::setpriority(PRIO_PROCESS, 0, 0);
  if (::geteuid() != 0) return true;
  return ::syscall(SYS_setgroups, 0, nullptr) == 0 &&
         ::syscall(SYS_setresgid, kNobody, kNobody, kNobody) == 0 &&
         ::syscall(SYS_setresuid, kNobody, kNobody, kNobody) == 0 &&
         ::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0;
}

}  // namespace

Result<int> spawn_detached(const SpawnOptions& options) {
  ITRACE_TRY(null, open_file("/dev/null", O_RDWR));
  // Opened here, since nobody may be unable to reach the folder that it is in.
  ITRACE_TRY(program, open_file(options.arguments.front(), O_PATH));
  std::vector<char*> arguments;
  for (const std::string& word : options.arguments) {
    arguments.push_back(const_cast<char*>(word.c_str()));
  }
  arguments.push_back(nullptr);
  std::array<char*, 1> environment{};

  const int pid = ::fork();
  if (pid < 0) return fail_errno(errno, "starting a process");
  if (pid > 0) return pid;

  sigset_t none;
  ::sigemptyset(&none);
  ::pthread_sigmask(SIG_SETMASK, &none, nullptr);
  ::setsid();
  ::dup2(options.input >= 0 ? options.input : null.get(), STDIN_FILENO);
  ::dup2(options.output >= 0 ? options.output : null.get(), STDOUT_FILENO);
  ::dup2(STDOUT_FILENO, STDERR_FILENO);
  ::close_range(STDERR_FILENO + 1, ~0U, CLOSE_RANGE_CLOEXEC);
  if (::chdir("/") == 0) {
    if (!options.as_nobody) {
      ::execve(arguments[0], arguments.data(), environment.data());
    } else if (become_nobody()) {
      ::fexecve(program.get(), arguments.data(), environment.data());
    }
  }
  ::_exit(127);
}

}  // namespace itrace
