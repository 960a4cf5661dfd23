#include "lib/base/child.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdio>

namespace itrace {
namespace {

constexpr std::array kSignals{SIGINT, SIGQUIT, SIGTERM, SIGHUP};

// NOLINTNEXTLINE(cppcoreguidelines-avoid-non-const-global-variables): for the signal handler.
std::atomic<pid_t> running_child = 0;

void forward(int signal, siginfo_t* info, void* /*context*/) {
  // What the terminal sends has reached the child already.
  const pid_t child = running_child;
  if (child > 0 && info->si_code != SI_KERNEL) ::kill(child, signal);
}

}  // namespace

Result<int> run_child(std::vector<std::string> words) {
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  std::fflush(stdout);
  std::signal(SIGCHLD, SIG_DFL);  // If our parent ignored it, the status would be lost.
  pid_t child = 0;
  const int cause =
      ::posix_spawnp(&child, arguments[0], nullptr, nullptr, arguments.data(), environ);
  if (cause != 0) return fail_errno(cause, "running " + words.front());

  running_child = child;
  struct sigaction action {};
  action.sa_sigaction = forward;
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  std::array<struct sigaction, kSignals.size()> before{};
  for (std::size_t at = 0; at < kSignals.size(); ++at)
    ::sigaction(kSignals[at], &action, &before[at]);
  int status = 0;
  while (::waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  running_child = 0;
  for (std::size_t at = 0; at < kSignals.size(); ++at)
    ::sigaction(kSignals[at], &before[at], nullptr);
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

}  // namespace itrace
