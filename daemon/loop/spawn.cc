#include "daemon/loop/spawn.h"

#include <fcntl.h>
#include <spawn.h>
#include <unistd.h>

#include <array>
#include <csignal>

namespace itrace {

// Not fork: while that copies the page tables, every other thread stands still at its next write,
// the real-time ones too.
Result<int> spawn_detached(const SpawnOptions& options) {
  std::vector<char*> arguments;
  arguments.reserve(options.arguments.size() + 1);
  for (const std::string& word : options.arguments) {
    arguments.push_back(const_cast<char*>(word.c_str()));
  }
  arguments.push_back(nullptr);
  const std::array<char*, 1> environment{};

  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  const auto give = [&](int fd, int number) {
    fd >= 0 ? ::posix_spawn_file_actions_adddup2(&actions, fd, number)
            : ::posix_spawn_file_actions_addopen(&actions, number, "/dev/null", O_RDWR, 0);
  };
  give(options.input, STDIN_FILENO);
  give(options.output, STDOUT_FILENO);
  give(STDOUT_FILENO, STDERR_FILENO);
  ::posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
  ::posix_spawn_file_actions_addchdir_np(&actions, "/");
  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  sigset_t none;
  ::sigemptyset(&none);
  ::posix_spawnattr_setsigmask(&attributes, &none);
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSID);
  pid_t pid = 0;
  const int cause = ::posix_spawn(&pid, arguments[0], &actions, &attributes, arguments.data(),
                                  environment.data());
  ::posix_spawnattr_destroy(&attributes);
  ::posix_spawn_file_actions_destroy(&actions);
  if (cause != 0) return fail_errno(cause, "starting " + options.arguments.front());
  return pid;
}

}  // namespace itrace
