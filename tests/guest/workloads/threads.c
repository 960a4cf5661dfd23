// Usage: threads [ROUNDS]. Four threads share CPUs and change them. Thread K alone runs work_K,
// once a round, so a trace shows whose instruction is whose. Prints "work_K TID" for each.
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { kThreads = 4, kLeavesPerRound = 50, kRoundsPerCpu = 4, kMaxCpus = 16 };

static long rounds = 40;
static cpu_set_t allowed;

// Shared by all threads, and called through a pointer so that each call takes a packet.
__attribute__((noipa)) int leaf(int value) { return value % 3 ? value + 1 : value / 3; }
static int (*volatile leaf_pointer)(int) = leaf;

#define WORK(k)                                                       \
  __attribute__((noipa)) int work_##k(void) {                         \
    int sum = k;                                                      \
    for (int i = 0; i < kLeavesPerRound; i++) sum += leaf_pointer(i); \
    return sum;                                                       \
  }
WORK(0)
WORK(1)
WORK(2)
WORK(3)
static int (*const work[kThreads])(void) = {work_0, work_1, work_2, work_3};

static void move_to_next_cpu(void) {
  size_t cpu = (size_t)sched_getcpu();
  do {
    cpu = (cpu + 1) % kMaxCpus;
  } while (!CPU_ISSET(cpu, &allowed));
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(cpu, &one);
  sched_setaffinity(0, sizeof(one), &one);
}

static void* run_thread(void* argument) {
  const long k = *(const long*)argument;
  printf("work_%ld %d\n", k, gettid());
  for (long round = 0; round < rounds; round++) {
    work[k]();
    if ((round + k) % kRoundsPerCpu == 0) move_to_next_cpu();
    sched_yield();
  }
  return NULL;
}

int main(int argc, char** argv) {
  pthread_t threads[kThreads];
  long numbers[kThreads];
  if (argc > 1) rounds = strtol(argv[1], NULL, 10);
  sched_getaffinity(0, sizeof(allowed), &allowed);
  for (long k = 0; k < kThreads; k++) {
    numbers[k] = k;
    pthread_create(&threads[k], NULL, run_thread, &numbers[k]);
  }
  for (long k = 0; k < kThreads; k++) pthread_join(threads[k], NULL);
  return 0;
}
