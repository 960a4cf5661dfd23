// Usage: marker HOW. Calls marker(), and at once causes a snapshot. Nothing before is stepped.
//
//   library  through libitrace
//   grpc     by TakeSnapshot, on a connection that is open already
//   crash    on CPU 0, just after a child has crashed there; marker() runs on CPU 1
//   busy     none: it only spins, and so fills the ring at the model's `rate`
//
// Prints its pid, and the monotonic clock at the marker.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

// Of HTTP/2.
enum { kData = 0, kHeaders = 1, kSettings = 4 };
enum { kEndStream = 1, kAck = 1, kEndHeaders = 4 };

static int* volatile nowhere;

__attribute__((noipa)) void marker(void) { __asm__ volatile(""); }

__attribute__((noipa)) static void mark(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  dprintf(STDOUT_FILENO, "%d %ld\n", getpid(), now.tv_sec * 1000000000 + now.tv_nsec);
  __asm__ volatile("pushfq; orq $0x100, (%%rsp); popfq" ::: "memory", "cc");
  marker();
}

static void move_to(size_t cpu) {
  cpu_set_t set;
  CPU_ZERO(&set);
  CPU_SET(cpu, &set);
  sched_setaffinity(0, sizeof set, &set);
}

static int by_library(void) {
  int (*snapshot)(const char*) = NULL;
  *(void**)&snapshot = dlsym(dlopen("libitrace.so.1", RTLD_NOW), "itrace_snapshot");
  mark();
  return snapshot("marker");
}

static char* put_frame(char* at, char type, char flags, char stream, const char* body,
                       size_t size) {
  const char head[9] = {0, 0, (char)size, type, flags, 0, 0, 0, stream};
  return mempcpy(mempcpy(at, head, sizeof head), body, size);
}

static int by_grpc(void) {
  static const char* const kFields[][2] = {{":method", "POST"},
                                           {":scheme", "http"},
                                           {":path", "/itrace.v1.Recorder/TakeSnapshot"},
                                           {":authority", "localhost"},
                                           {"content-type", "application/grpc"},
                                           {"te", "trailers"}};
  char fields[256];
  char* end = fields;
  for (size_t i = 0; i < sizeof kFields / sizeof *kFields; ++i) {
    end += snprintf(end, 64, "%c%c%s%c%s", 0, (int)strlen(kFields[i][0]), kFields[i][0],
                    (int)strlen(kFields[i][1]), kFields[i][1]);
  }
  const size_t fields_size = (size_t)(end - fields);

  const struct sockaddr_un address = {AF_UNIX, "/run/itraced/itraced.sock"};
  const int server = socket(AF_UNIX, SOCK_STREAM, 0);
  char bytes[512];
  end = put_frame(stpcpy(bytes, "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"), kSettings, 0, 0, "", 0);
  if (connect(server, (const struct sockaddr*)&address, sizeof address) != 0 ||
      write(server, bytes, (size_t)(end - bytes)) < 0) {
    return 1;
  }
  sleep(1);
  end = put_frame(bytes, kSettings, kAck, 0, "", 0);
  end = put_frame(end, kHeaders, kEndHeaders, 1, fields, fields_size);
  end = put_frame(end, kData, kEndStream, 1, "\0\0\0\0", 5);
  mark();
  if (write(server, bytes, (size_t)(end - bytes)) < 0) return 1;
  sleep(2);
  return 0;
}

static int by_second_crash(void) {
  move_to(0);
  if (fork() == 0) {
    sleep(1);
    *nowhere = 1;
  }
  move_to(1);
  wait(NULL);
  mark();
  move_to(0);
  return *nowhere;
}

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  if (strcmp(argv[1], "library") == 0) return by_library();
  if (strcmp(argv[1], "grpc") == 0) return by_grpc();
  if (strcmp(argv[1], "crash") == 0) return by_second_crash();
  for (;;) continue;
}
