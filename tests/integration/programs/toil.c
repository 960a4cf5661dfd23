// toil SECONDS [secret|crash]: computes in the function WORK for so much CPU time.

#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>

#ifndef WORK
#define WORK work
#endif

static volatile unsigned long sink;

__attribute__((noinline)) static void WORK(void) {
  volatile char marker[] = "toil's secret";
  for (unsigned long step = 0; step < 200000; ++step) sink += step * (unsigned char)marker[0];
}

int main(int count, char** words) {
  const char* how = count > 2 ? words[2] : "";
  if (strcmp(how, "secret") == 0) prctl(PR_SET_DUMPABLE, 0, 0, 0, 0);

  const double seconds = count > 1 ? strtod(words[1], NULL) : 0;
  while ((double)clock() < seconds * CLOCKS_PER_SEC) WORK();
  if (strcmp(how, "crash") == 0) abort();
  return 0;
}
