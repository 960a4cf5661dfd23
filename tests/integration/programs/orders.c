// Crashes while it ships an order, beside two threads that wait. With an argument, it first forbids
// core dumps.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

struct customer {
  int rating;
};

struct order {
  long id;
  char item[16];
  struct customer* customer;
};

static pthread_barrier_t started;
// Far from anything that a register points to.
struct {
  char before[65536];
  long shipped;
  char after[65536];
} totals = {.shipped = 1};

__attribute__((noipa)) static void* idle(void* name) {
  volatile int desk = (int)strlen(name);
  pthread_setname_np(pthread_self(), name);
  pthread_barrier_wait(&started);
  for (;;) sleep((unsigned)desk * 100);
}

__attribute__((noipa)) static struct order* take_order(long id) {
  struct order* shelf = calloc(2048, sizeof *shelf);
  struct order* o = &shelf[1024];
  *o = (struct order){id, "teapot", NULL};
  return o;
}

__attribute__((noipa)) static long ship(struct order* o) { return o->customer->rating + o->id; }

int main(int argc, char** argv) {
  (void)argv;
  if (argc > 1) prctl(PR_SET_DUMPABLE, 0);
  pthread_t thread;
  pthread_barrier_init(&started, NULL, 3);
  pthread_create(&thread, NULL, idle, "packer");
  pthread_create(&thread, NULL, idle, "<a&\"b\x1b>");
  pthread_barrier_wait(&started);
  totals.shipped += 76;
  usleep(50000);
  return (int)ship(take_order(4711)) + 1;
}
