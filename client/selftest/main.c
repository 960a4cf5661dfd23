/* The known program of `itracectl doctor --self-test`, which holds the answers and must agree with
 * this file. It sleeps, burns CPU time under a known stack, computes fib(15), and stops itself. */

#include <signal.h>
#include <sys/prctl.h>
#include <time.h>

enum { kSleeps = 10, kSleepNs = 5000000, kSpinNs = 300000000 };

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

int main(void) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  for (int sleep = 0; sleep < kSleeps; ++sleep) nanosleep(&(struct timespec){0, kSleepNs}, NULL);
  selftest_outer();
  /* Last, since a trace ring holds only milliseconds. */
  selftest_fib(15);
  raise(SIGSTOP);
  return 0;
}
