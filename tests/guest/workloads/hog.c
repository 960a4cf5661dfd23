// Takes memory until it is killed, while another thread sleeps.
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

static void* nap(void* unused) {
  while (sleep(1000) == 0) {
  }
  return unused;
}

int main(void) {
  pthread_t thread;
  pthread_create(&thread, NULL, nap, NULL);
  sleep(1);
  for (volatile char* page = NULL; (page = sbrk(4096)) != NULL;) *page = 1;
  return 1;
}
