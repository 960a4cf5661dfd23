/* Runs a loop in code that it wrote itself and named in /tmp/perf-PID.map, then faults there. */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

int main(void) {
  static const unsigned char code[] = {
      0x55, 0x48, 0x89, 0xe5,       /* push %rbp; mov %rsp,%rbp */
      0x48, 0xff, 0xcf, 0x75, 0xfb, /* 1: dec %rdi; jnz 1b */
      0x8b, 0x07,                   /* mov (%rdi),%eax */
  };
  void* page =
      mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  memcpy(page, code, sizeof code);

  char path[64];
  snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
  FILE* map = fopen(path, "w");
  fprintf(map, "%lx %zx script:count_down\n", (unsigned long)page, sizeof code);
  fclose(map);

  ((void (*)(long))page)(500000000);
  return 0;
}
