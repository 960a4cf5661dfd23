// Usage: crasher [MODE]. clear_pointer() clears a pointer and returns; later use_pointer() faults
// on it. A core dump cannot show who cleared it, and a trace can.
//
//   (none)   die of SIGSEGV
//   thread   the same, in a second thread
//   recover  handle the fault and exit with 0, as a JVM would go on
//   hide     handle the fault with much work, then exit with 70
//
// First prints the faulting thread's pid and tid, and the address of the faulting instruction.
#define _GNU_SOURCE
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

extern const char fault_site[] __asm__(".Lfault_site");

static int value = 42;
static int* volatile pointer = &value;
static sigjmp_buf recovery;

__attribute__((noipa)) void clear_pointer(void) { pointer = NULL; }

__attribute__((noipa)) void close_session(void) { clear_pointer(); }

__attribute__((noipa)) int checksum(int length) {
  volatile int sum = 0;
  for (int i = 0; i < length; i++) sum += i;
  return sum;
}

__attribute__((noipa)) int use_pointer(void) {
  int loaded = 0;
  __asm__ volatile(".Lfault_site: movl (%1), %0" : "=r"(loaded) : "r"(pointer) : "memory");
  return loaded + 1;
}

__attribute__((noipa)) void* handle_request(void* unused) {
  printf("%d %d %p\n", getpid(), gettid(), (const void*)fault_site);
  fflush(stdout);
  close_session();
  checksum(20);
  use_pointer();
  return unused;
}

static void recover(int signal) { siglongjmp(recovery, signal); }

static void hide(int signal) {
  checksum(10000 * signal);
  _exit(70);
}

int main(int argc, char** argv) {
  const char* mode = argc > 1 ? argv[1] : "";
  if (strcmp(mode, "thread") == 0) {
    pthread_t thread;
    pthread_create(&thread, NULL, handle_request, NULL);
    pthread_join(thread, NULL);
  }
  if (strcmp(mode, "hide") == 0) signal(SIGSEGV, hide);
  if (strcmp(mode, "recover") == 0) {
    if (sigsetjmp(recovery, 1) != 0) return 0;
    signal(SIGSEGV, recover);
  }
  handle_request(NULL);
  return 1;
}
