// Sets the trap flag before main, which makes the PT model trace the process, its threads and its
// forks. Linked into each workload, and built as libstepped.so to preload into any other program.
#include <stdlib.h>
#include <unistd.h>

__attribute__((constructor)) static void start_stepping(void) {
  // Without the model, the first trap would be a fatal SIGTRAP.
  if (getenv("UNSTEPPED") != NULL || access("/sys/module/pt_model", F_OK) != 0) return;
  __asm__ volatile("pushfq; orq $0x100, (%%rsp); popfq" ::: "memory", "cc");
}
