// Usage: with_pid PID PROGRAM ARGUMENT... Runs the program under that pid, and waits for it.
#include <linux/sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char** argv) {
  if (argc < 3) return 2;
  pid_t wanted = (pid_t)strtol(argv[1], NULL, 10);
  struct clone_args how = {
      .exit_signal = SIGCHLD, .set_tid = (uintptr_t)&wanted, .set_tid_size = 1};
  const long child = syscall(SYS_clone3, &how, sizeof how);
  if (child == 0) {
    execv(argv[2], argv + 2);
    _exit(127);
  }
  return wait(NULL) == wanted ? 0 : 1;
}
