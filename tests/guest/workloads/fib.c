// Usage: fib [N]. Prints its pid and fib(N). The default, fib(15), makes 1,973 calls.
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

__attribute__((noipa)) long fib(long n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }

int main(int argc, char** argv) {
  const long result = fib(argc > 1 ? strtol(argv[1], NULL, 10) : 15);
  printf("%d %ld\n", getpid(), result);
  return 0;
}
