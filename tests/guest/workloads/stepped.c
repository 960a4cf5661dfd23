// Sets the trap flag before main, which makes the PT model trace the process, its threads and its
// forks. Linked into each workload, and built as libstepped.so to preload into any other program.
//
// UNSTEPPED=1 leaves the flag off. STEPPED_ONLY=NAME sets it only in the program of that name.
#define _GNU_SOURCE
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

__attribute__((constructor)) static void start_stepping(void) {
  const char* only = getenv("STEPPED_ONLY");
  if (only != NULL && strcmp(only, program_invocation_short_name) != 0) return;
  // Without the model, the first trap would be a fatal SIGTRAP.
  if (getenv("UNSTEPPED") != NULL || access("/sys/module/pt_model", F_OK) != 0) return;
  __asm__ volatile("pushfq; orq $0x100, (%%rsp); popfq" ::: "memory", "cc");
}
