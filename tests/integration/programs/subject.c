// Usage: subject HOW [NUMBER]. Spends 100 ms in WORK, and then ends in the way that HOW names.
#include <dlfcn.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#ifndef WORK
#define WORK work
#endif
#define SEPARATE __attribute__((noinline, noipa))

static volatile long counter;
static int* volatile nowhere;
static sigjmp_buf recovery;

SEPARATE void WORK(void) {
  for (int i = 0; i < 100000; ++i) ++counter;
}

SEPARATE void busy(long milliseconds) {
  const clock_t end = clock() + milliseconds * (CLOCKS_PER_SEC / 1000);
  while (clock() < end) WORK();
}

SEPARATE void fault(void) { *nowhere = 1; }

SEPARATE void probed(void) { ++counter; }

static void* fault_in_thread(void* unused) {
  fault();
  return unused;
}

static void recover(int signal) { siglongjmp(recovery, signal); }

static void raise_again(int number) {
  signal(number, SIG_DFL);
  raise(number);
}

static void storm(long count, char* self) {
  for (long i = 0; i < count; ++i) {
    if (vfork() == 0) {  // NOLINT(bugprone-unsafe-functions)
      execl(self, self, "nothing", NULL);
      _exit(1);
    }
    wait(NULL);
  }
}

static void use_plugin(const char* path, const char* symbol) {
  void* plugin = dlopen(path, RTLD_NOW);
  void (*function)(void) = NULL;
  *(void**)&function = dlsym(plugin, symbol);
  for (const clock_t end = clock() + CLOCKS_PER_SEC / 10; clock() < end;) function();
  dlclose(plugin);
}

int main(int argc, char** argv) {
  const char* how = argv[1];
  const long number = argc > 2 ? strtol(argv[2], NULL, 10) : 0;
  if (strcmp(how, "nothing") == 0) return 0;
  if (strcmp(how, "at-once") == 0) fault();
  if (strcmp(how, "call") == 0) {
    probed();
    return 0;
  }
  if (strcmp(how, "storm") == 0) {
    storm(number, argv[0]);
    return 0;
  }
  while (strcmp(how, "on-demand") == 0 && getchar() != EOF) {
    busy(100);
    puts("done");
    fflush(stdout);
  }
  busy(100);
  if (strcmp(how, "fault") == 0) fault();
  if (strcmp(how, "large-fault") == 0) {  // The kernel takes a while to free so many small pages.
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    if (mmap(NULL, 2UL << 30, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0) !=
        MAP_FAILED)
      fault();
  }
  if (strcmp(how, "signal") == 0) raise((int)number);
  if (strcmp(how, "thread-fault") == 0) {
    pthread_t thread;
    pthread_create(&thread, NULL, fault_in_thread, NULL);
    pthread_join(thread, NULL);
  } else if (strcmp(how, "recover") == 0) {
    signal(SIGSEGV, recover);
    if (sigsetjmp(recovery, 1) == 0) fault();
  } else if (strcmp(how, "raise-again") == 0) {
    signal(SIGSEGV, raise_again);
    fault();
  } else if (strcmp(how, "probe") == 0) {
    for (long i = 0; i < number; ++i) probed();
  } else if (strcmp(how, "rename") == 0) {
    prctl(PR_SET_NAME, argv[2]);
    busy(100);
    if (argc > 3) fault();
  } else if (strcmp(how, "plugins") == 0) {
    for (int i = 2; i + 1 < argc; i += 2) use_plugin(argv[i], argv[i + 1]);
  } else if (strcmp(how, "exec") == 0) {
    execv(argv[2], argv + 2);
  }
  return 0;
}
