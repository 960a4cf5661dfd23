// storm COUNT [PROGRAM]: forks and executes PROGRAM, by default itself, COUNT times in a row.
// storm crash: dies of SIGSEGV. storm wait: does so when its standard input ends.
// storm loop: has one child after another do so, for ever. Without arguments it exits at once.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static int* volatile nowhere;

int main(int argc, char** argv) {
  if (argc < 2) return 0;
  setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
  while (strcmp(argv[1], "loop") == 0 && fork() != 0) wait(NULL);
  if (strcmp(argv[1], "wait") == 0) getchar();
  if (strtol(argv[1], NULL, 10) == 0) return *nowhere;
  const char* program = argc > 2 ? argv[2] : argv[0];
  for (long left = strtol(argv[1], NULL, 10); left > 0; --left) {
    const pid_t child = fork();
    if (child == 0) {
      execl(program, program, NULL);
      _exit(127);
    }
    int status = 0;
    if (child < 0 || waitpid(child, &status, 0) < 0 || status != 0) {
      fprintf(stderr, "storm: cannot run %s\n", program);
      return 1;
    }
  }
  return 0;
}
