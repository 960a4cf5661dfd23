// spin SECONDS: reads the clock in a loop, and prints the share of the time that interruptions
// took, in percent. A gap of over a millisecond is another task or the hypervisor, and is left out.
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { kShortestGapNs = 400, kLongestGapNs = 1000000 };

static long now_ns(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000 + time.tv_nsec;
}

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  const long wanted = (long)(strtod(argv[1], NULL) * 1e9);
  long total = 0;
  long taken = 0;
  for (long before = now_ns(); total < wanted;) {
    const long gap = now_ns() - before;
    before += gap;
    if (gap > kLongestGapNs) continue;
    total += gap;
    if (gap > kShortestGapNs) taken += gap;
  }
  printf("%f\n", 100.0 * (double)taken / (double)total);
  return 0;
}
