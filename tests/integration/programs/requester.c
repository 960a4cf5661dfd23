// Usage: requester HOW [REASON]. Calls libitrace in the way that HOW names, and prints the status.
#include <errno.h>
#include <itrace.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

static const char* reason;
static volatile sig_atomic_t status = 99;
static volatile sig_atomic_t errno_kept;
static volatile sig_atomic_t tid;

static void ask(int signal) {
  (void)signal;
  tid = (int)syscall(SYS_gettid);
  errno = EDOM;
  status = itrace_snapshot(reason);
  errno_kept = errno == EDOM;
}

static void* ask_with_cancellation_pending(void* unused) {
  pthread_cancel(pthread_self());
  ask(0);
  return unused;
}

int main(int argc, char** argv) {
  const char* how = argv[1];
  reason = argc > 2 ? argv[2] : NULL;
  const int first_free = dup(0);
  close(first_free);

  if (strcmp(how, "signal") == 0) {
    const struct sigaction action = {.sa_handler = ask};
    sigaction(SIGUSR1, &action, NULL);
    raise(SIGUSR1);
  } else if (strcmp(how, "cancelled-thread") == 0) {
    pthread_t thread;
    pthread_create(&thread, NULL, ask_with_cancellation_pending, NULL);
    pthread_join(thread, NULL);
  } else if (strcmp(how, "flood") == 0) {
    for (int i = 0; i < 5000; ++i) ask(0);
  } else if (strcmp(how, "no-descriptors") == 0) {
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, limit.rlim_max});
    ask(0);
    setrlimit(RLIMIT_NOFILE, &limit);
  } else {
    ask(0);
  }
  printf("{\"status\": \"%s\", \"tid\": %d, \"pid\": %d, \"errno_kept\": %d, \"leaked\": %d}\n",
         itrace_status_text(status), tid, getpid(), errno_kept, dup(0) - first_free);
  return 0;
}
