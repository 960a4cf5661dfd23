// copy BYTES: prints the nanoseconds that one memcpy of so many bytes takes. Like a ring, the
// source is in memory and in no cache; like the daemon's buffer, the target has yet to be paged in.
// copy fill: jumps on the spot for ever, which fills a PT ring as fast as anything can.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

static char* fresh(size_t size) {
  char* memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) exit(1);
  madvise(memory, size, MADV_NOHUGEPAGE);
  return memory;
}

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  if (strcmp(argv[1], "fill") == 0)
    __asm__ volatile("lea 1f(%%rip), %%rax; 1: jmp *%%rax" ::: "rax");
  const size_t size = strtoul(argv[1], NULL, 10);
  const char* source = memset(fresh(size), 1, size);
  for (size_t at = 0; at < size; at += 64) __builtin_ia32_clflush(source + at);
  char* target = fresh(size);
  struct timespec start;
  struct timespec end;
  clock_gettime(CLOCK_MONOTONIC, &start);
  memcpy(target, source, size);
  clock_gettime(CLOCK_MONOTONIC, &end);
  printf("%ld\n", (end.tv_sec - start.tv_sec) * 1000000000 + end.tv_nsec - start.tv_nsec);
  return memcmp(source, target, size) != 0;
}
