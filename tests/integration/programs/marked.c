/* marked MILLISECONDS [crash]: burns that much CPU time in a function that -DMARK names, so that
 * a stack shows which build ran. */
#include <stdlib.h>
#include <time.h>

#ifndef MARK
#define MARK marked_work
#endif

static volatile unsigned long sink;

__attribute__((noinline)) void MARK(long milliseconds) {
  while (clock() < milliseconds * (CLOCKS_PER_SEC / 1000)) {
    for (int i = 0; i < 200000; ++i) sink += 1;
  }
}

int main(int argc, char** argv) {
  MARK(argc > 1 ? strtol(argv[1], NULL, 10) : 0);
  if (argc > 2) abort();
  return 0;
}
