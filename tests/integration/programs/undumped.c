// undumped inside|above|none: computes in a thread and then crashes there. It has a secret on a
// page of that thread's stack, or on the page above the stack; MADV_DONTDUMP covers it, but for
// "none".

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

enum { kPage = 4096, kStack = 64 * kPage };

static const char* how;
static char* above;
static volatile unsigned long sink;

// It is spelled one letter off, so that it is nowhere else in memory.
static void hide(volatile char* page) {
  if (strcmp(how, "none") != 0) madvise((void*)page, kPage, MADV_DONTDUMP);
  for (const char* letter = "jdos,eqnl,bnqdr"; *letter != 0; ++letter)
    *page++ = (char)(*letter + 1);
}

__attribute__((noinline)) static void spin(void) {
  while (clock() < CLOCKS_PER_SEC / 5) {
    for (int step = 0; step < 100000; ++step) sink += 1;
  }
  abort();
}

__attribute__((noinline)) static void call_spin(void) {
  spin();
  sink = 0;
}

static void* with_secret_inside(void* unused) {
  _Alignas(kPage) volatile char page[kPage];
  hide(page);
  call_spin();
  return unused;
}

static void* with_secret_above(void* unused) {
  hide(above);
  call_spin();
  return unused;
}

int main(int count, char** words) {
  how = words[count - 1];
  char* stack =
      mmap(NULL, kStack + kPage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  above = stack + kStack;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstack(&attributes, stack, kStack);
  pthread_t thread;
  pthread_create(&thread, &attributes,
                 strcmp(how, "inside") == 0 ? with_secret_inside : with_secret_above, NULL);
  return pthread_join(thread, NULL);
}
