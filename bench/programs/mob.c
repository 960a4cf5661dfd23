// mob THREADS: so many threads that spin. It prints a line when all run, and ends with its standard
// input.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

static void* spin(void* start) {
  pthread_barrier_wait(start);
  for (;;) continue;
  return NULL;
}

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  const unsigned threads = (unsigned)strtoul(argv[1], NULL, 10);
  static pthread_barrier_t start;
  pthread_barrier_init(&start, NULL, threads + 1);
  for (unsigned i = 0; i < threads; ++i) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, spin, &start) != 0) return 1;
  }
  pthread_barrier_wait(&start);
  puts("ready");
  fflush(stdout);
  getchar();
  return 0;
}
