// crowd PROCESSES MAPPINGS: so many processes, each with so many more executable mappings. It
// prints a line when all are there. They wake twice a second, and end with their standard input.
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static void live(long mappings, int ready) {
  const int self = open("/proc/self/exe", O_RDONLY);
  for (; mappings > 0; --mappings) {
    if (mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, self, 0) == MAP_FAILED) _exit(1);
  }
  if (write(ready, "", 1) != 1) _exit(1);
  close(ready);
  while (poll(&(struct pollfd){STDIN_FILENO, POLLIN, 0}, 1, 500) == 0) continue;
  _exit(0);
}

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  for (long left = strtol(argv[1], NULL, 10); left > 0; --left) {
    int ready[2];
    if (pipe(ready) != 0) return 1;
    if (fork() == 0) live(strtol(argv[2], NULL, 10), ready[1]);
    close(ready[1]);
    char byte = 0;
    if (read(ready[0], &byte, 1) != 1) return 1;
    close(ready[0]);
  }
  puts("ready");
  fflush(stdout);
  while (wait(NULL) > 0) continue;
  return 0;
}
