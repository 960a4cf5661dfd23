/* Something to find in a snapshot: it spins for a moment, and with an argument then crashes. */
#include <signal.h>
#include <time.h>

__attribute__((noinline)) void spin_a_while(void) {
  while (clock() < CLOCKS_PER_SEC / 10) {
    for (volatile int turn = 0; turn < 100000; ++turn) {
    }
  }
}

int main(int argc, char** argv) {
  (void)argv;
  spin_a_while();
  if (argc > 1) raise(SIGSEGV);
  return 0;
}
