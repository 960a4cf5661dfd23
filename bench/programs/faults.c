// faults: prints the nanoseconds that a fault takes which its handler recovers from.
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

enum { kFaults = 100000 };

static sigjmp_buf recovery;
static int* volatile nowhere;

static void recover(int signal) { siglongjmp(recovery, signal); }

int main(void) {
  // So that there is a stack to copy.
  char deep[32768];
  char* volatile used = deep;
  memset(used, 1, sizeof deep);
  sigaction(SIGSEGV, &(struct sigaction){.sa_handler = recover, .sa_flags = SA_NODEFER}, NULL);
  struct timespec start;
  struct timespec end;
  clock_gettime(CLOCK_MONOTONIC, &start);
  for (volatile int i = 0; i < kFaults; ++i) {
    if (sigsetjmp(recovery, 0) == 0) *nowhere = 1;
  }
  clock_gettime(CLOCK_MONOTONIC, &end);
  printf("%ld\n",
         ((end.tv_sec - start.tv_sec) * 1000000000 + end.tv_nsec - start.tv_nsec) / kFaults);
  return 0;
}
