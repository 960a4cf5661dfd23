// Usage: awkward HOW [ARGUMENT]. Each HOW is a situation that a recorder can easily get wrong.
#define _GNU_SOURCE  // NOLINT(bugprone-reserved-identifier)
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

#define SEPARATE __attribute__((noinline, noipa))

static int* volatile nowhere;
static sigjmp_buf recovery;

SEPARATE void fault(void) { *nowhere = 1; }

SEPARATE void spin(long milliseconds) {
  const clock_t end = clock() + milliseconds * (CLOCKS_PER_SEC / 1000);
  while (clock() < end) {
    for (volatile int i = 0; i < 100000; ++i) {
    }
  }
}

// Tells the test that it is ready, and waits for its word.
static void meet(void) {
  puts("ready");
  fflush(stdout);
  getchar();
}

// The secret is spelled out only here, in stack memory.
SEPARATE void hold_secret(void (*then)(void)) {
  volatile char secret[] = "rdbqds,nm,sgd,rs`bj";
  for (size_t i = 0; i + 1 < sizeof secret; ++i) ++secret[i];
  spin(150);
  if (then != NULL) then();
  secret[0] = 0;
}

static void* sleep_forever(void* named) {
  prctl(PR_SET_NAME, "sleeper");
  pthread_barrier_wait(named);
  for (;;) pause();
  return NULL;
}

static void* crash_when_told(void* unused) {
  meet();
  fault();
  return unused;
}

static void* spin_forever(void* barrier) {
  pthread_barrier_wait(barrier);
  for (;;) spin(1000);
  return NULL;
}

static void start(void* (*function)(void*), void* argument) {
  pthread_t thread;
  pthread_create(&thread, NULL, function, argument);
}

// Returns once the thread has its name: on a busy CPU it might else not run before the crash.
static void start_sleeper(void) {
  static pthread_barrier_t named;
  pthread_barrier_init(&named, NULL, 2);
  start(sleep_forever, &named);
  pthread_barrier_wait(&named);
}

static void recover(int signal) { siglongjmp(recovery, signal); }

static void give_up(int signal) {
  (void)signal;
  abort();
}

// As a JIT does: a page at a time, each made executable and then writable again.
static void compile(size_t pages) {
  const size_t page = 4096;
  char* arena = mmap(NULL, 2 * pages * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  for (size_t i = 0; i < pages; ++i) {
    mprotect(arena + 2 * i * page, page, PROT_READ | PROT_EXEC);
    mprotect(arena + 2 * i * page, page, PROT_NONE);
    if (i % 500 == 0) usleep(10000);
  }
}

static void allocate_forever(void) {
  signal(SIGTERM, give_up);
  meet();
  for (;;) {
    void* volatile block = malloc(5000);
    free(block);
  }
}

static void crowd(unsigned threads) {
  pthread_barrier_t barrier;
  pthread_barrier_init(&barrier, NULL, threads + 1);
  for (unsigned i = 0; i < threads; ++i) start(spin_forever, &barrier);
  pthread_barrier_wait(&barrier);
  meet();
  _exit(0);
}

static void jit_workers(long count) {
  for (long i = 0; i < count; ++i) {
    if (fork() == 0) {
      compile(4000);
      meet();
      _exit(0);
    }
    usleep(30000);
  }
  getchar();
}

// Without a count, for ever.
static void crash_loop(long count) {
  for (long i = 0; count == 0 || i < count; ++i) {
    if (fork() == 0) fault();
    wait(NULL);
  }
}

static void plugin_amid_jit(const char* path) {
  compile(9000);
  void (*function)(void) = NULL;
  *(void**)&function = dlsym(dlopen(path, RTLD_NOW), "fault");
  compile(9000);
  function();
}

int main(int argc, char** argv) {
  const char* how = argv[1];
  const char* argument = argc > 2 ? argv[2] : "";
  if (strcmp(how, "undumpable") == 0) prctl(PR_SET_DUMPABLE, 0);
  if (strcmp(how, "changed-user") == 0 && setuid(65534) != 0) return 1;
  if (strcmp(how, "nap") == 0) {
    spin(20);
    meet();
    fault();
  } else if (strcmp(how, "sleeper") == 0) {
    start_sleeper();
    crash_when_told(NULL);
  } else if (strcmp(how, "orphan") == 0) {
    start(crash_when_told, NULL);
    pthread_exit(NULL);
  } else if (strcmp(how, "recover-then-abort") == 0) {
    signal(SIGSEGV, recover);
    if (sigsetjmp(recovery, 1) == 0) fault();
    meet();
    abort();
  } else if (strcmp(how, "allocate") == 0) {
    allocate_forever();
  } else if (strcmp(how, "double-free") == 0) {
    void* volatile block = malloc(50);
    free(block);
    free(block);  // NOLINT(clang-analyzer-unix.Malloc)
  } else if (strcmp(how, "crowd") == 0) {
    crowd((unsigned)strtoul(argument, NULL, 10));
  } else if (strcmp(how, "jit-workers") == 0) {
    jit_workers(strtol(argument, NULL, 10));
  } else if (strcmp(how, "crash-loop") == 0) {
    crash_loop(strtol(argument, NULL, 10));
  } else if (strcmp(how, "work-then-crash") == 0) {
    spin(strtol(argument, NULL, 10));
    fault();
  } else if (strcmp(how, "plugin") == 0) {
    plugin_amid_jit(argument);
  } else {
    hold_secret(strcmp(argument, "crash") == 0 ? fault : NULL);
  }
  return 0;
}
