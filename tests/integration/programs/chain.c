// Usage: chain HOW. Dies in the way that HOW names, some calls below main. It is built in many
// ways, so it is plain C.
#include <assert.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SEPARATE __attribute__((noinline))

static int* volatile nowhere;
static const char* volatile no_text;
static volatile size_t sink;
static const char* how;

static int is(const char* name) { return strcmp(how, name) == 0; }

static inline __attribute__((always_inline)) void poke(int value) { *nowhere = value; }

SEPARATE void store(int value) {
  poke(value);
  ++sink;
}

// Optimised, it ends in a jump.
SEPARATE void route(int value) { store(value + (int)sink); }

static int compare(const void* a, const void* b) {
  store(*(const int*)a);
  return *(const int*)b;
}

SEPARATE void big(int value) {
  volatile char buffer[200000];
  buffer[0] = (char)value;
  store(buffer[0]);
  sink += (size_t)buffer[0];
}

SEPARATE void descend(int depth) {  // NOLINT(misc-no-recursion)
  volatile char buffer[1000];
  buffer[0] = 1;
  depth == 0 ? store(1) : descend(depth - 1);
  sink += (size_t)buffer[0];
}

static void on_signal(int number) {
  store(number);  // NOLINT(bugprone-signal-handler)
  ++sink;
}

#ifdef COLD  // GCC moves the call into a part of its own, as its later versions do unasked.
__attribute__((cold)) void __assert_fail(const char*, const char*, unsigned,
                                         const char*);  // NOLINT
#endif

SEPARATE void inner(void) {
  int numbers[] = {2, 1};
  if (is("null")) store(1);
  if (is("tail")) route(1);
  if (is("big")) big(1);
  if (is("deep")) descend(100);
  if (is("strlen")) sink = strlen(no_text);
  if (is("callback")) qsort(numbers, 2, sizeof *numbers, compare);
  if (is("handler")) raise(SIGUSR1);
  assert(!is("assert"));
  ++sink;
}

SEPARATE void* middle(void* unused) {
  inner();
  ++sink;
  return unused;
}

int main(int argc, char** argv) {
  how = argv[1];
  signal(SIGUSR1, on_signal);
  pthread_t thread;
  if (argc > 2 && pthread_create(&thread, NULL, middle, NULL) == 0) pthread_join(thread, NULL);
  middle(NULL);
  return (int)sink;
}
