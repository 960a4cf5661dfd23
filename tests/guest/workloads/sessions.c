// Usage: sessions [thread]. Logs a session out, works for a while, and crashes on its user. With an
// argument, another thread does the logging out. First prints its pid.
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

struct user {
  long id;
  int visits;
};

struct session {
  long number;
  struct user* user;
};

static pthread_barrier_t done;
struct {
  char before[4096];
  int parent;
  char after[4096];
} far;
static struct user guest = {7, 0};
static struct session sessions[3] = {{1, &guest}, {2, &guest}, {3, &guest}};

__attribute__((noipa)) void clear_pointer(struct session* session) {
  session->user = NULL;  // The cause.
}

__attribute__((noipa)) void* log_out(void* unused) {
  clear_pointer(&sessions[1]);
  pthread_barrier_wait(&done);
  pause();
  return unused;
}

__attribute__((noipa)) int square(int number) { return number * number; }

__attribute__((noipa)) int checksum(int length) {
  int sum = 0;
  for (int index = 0; index < length; index++) sum += square(index);
  return sum;
}

__attribute__((noipa)) int greet(struct session* session) {
  int sum = checksum(300);
  getppid();
  return sum + session->user->visits;  // The crash.
}

int main(int argc, char** argv) {
  (void)argv;
  printf("%d\n", getpid());
  fflush(stdout);
  far.parent = getppid();
  if (argc > 1) {
    pthread_t thread;
    pthread_barrier_init(&done, NULL, 2);
    pthread_create(&thread, NULL, log_out, NULL);
    pthread_barrier_wait(&done);
    usleep(200000);
  } else {
    clear_pointer(&sessions[1]);
  }
  return greet(&sessions[1]) > 0;
}
