// Usage: self_reporter HOOK. Crashes, and hides that behind a handler which calls the hook.
#include <signal.h>
#include <stddef.h>
#include <sys/wait.h>
#include <unistd.h>

static char* hook;
static int* volatile nowhere;

static void on_crash(int signal) {
  (void)signal;
  char* words[] = {hook, "--parent", "11", NULL};
  const pid_t child = vfork();  // NOLINT(bugprone-unsafe-functions): fork runs atfork handlers.
  if (child == 0) {
    execv(hook, words);
    _exit(127);
  }
  int status = 0;
  waitpid(child, &status, 0);
  _exit(WEXITSTATUS(status));
}

int main(int argc, char** argv) {
  hook = argv[argc - 1];
  const struct sigaction action = {.sa_handler = on_crash};
  sigaction(SIGSEGV, &action, NULL);
  *nowhere = 1;
  return 99;
}
