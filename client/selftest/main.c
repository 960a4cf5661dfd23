/* The known program of `itracectl doctor --self-test`, which holds the answers and must agree with
 * this file. With "spin" it burns CPU time under a known stack; otherwise it sleeps a few times and
 * computes fib(15). Then it stops itself. */

#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>

enum { kSleeps = 10, kSleepNs = 1000000, kSpinNs = 300000000 };

static long long cpu_time_ns(void) {
  struct timespec now = {0, 0};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return now.tv_sec * 1000000000LL + now.tv_nsec;
}

void selftest_spin(void) {
  for (volatile int turn = 0; turn < 20000; ++turn) {
  }
}

void selftest_middle(void) {
  const long long end = cpu_time_ns() + kSpinNs;
  while (cpu_time_ns() < end) selftest_spin();
}

void selftest_outer(void) { selftest_middle(); }

long selftest_fib(long n) {
  if (n < 2) return n;
  const long first = selftest_fib(n - 1);
  return first + selftest_fib(n - 2);
}

int main(int argc, char** argv) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (argc > 1 && strcmp(argv[1], "spin") == 0) {
    selftest_outer();
  } else {
    for (int sleep = 0; sleep < kSleeps; ++sleep) nanosleep(&(struct timespec){0, kSleepNs}, NULL);
    /* Last, since a trace ring holds only milliseconds. */
    selftest_fib(15);
  }
  raise(SIGSTOP);
  return 0;
}
