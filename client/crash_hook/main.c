/* itrace-crash-hook: tells the daemon of a crash, and then becomes the next core handler.
 *
 * It never reads the core. The next handler inherits the kernel's pipe and every other descriptor
 * untouched, so the core passes through whole whatever the daemon does. It is plain C because all
 * that it executes overwrites the trace that it is there to save. */

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "client/libitrace/sender.h"

enum {
  kExitDone = 0,
  kExitFailed = 1,
  kExitUsage = 2,
  kWaitMs = 2000,
  kRetryMs = 20,
  kMaxPatternLength = 127, /* The kernel silently cuts a longer one. */
};

static const char kCorePattern[] = "/proc/sys/kernel/core_pattern";

static const char kUsage[] =
    "usage: itrace-crash-hook PID TID SIGNAL [/PATH/TO/HANDLER [ARGUMENT...]]\n"
    "       itrace-crash-hook --parent SIGNAL [TID]\n"
    "       itrace-crash-hook --print-pattern [PATTERN]\n"
    "\n"
    "Tells itraced of a crash, and waits up to 2 s for it to copy its rings.\n"
    "\n"
    "The first form is a core_pattern pipe: give it %P %I %s. HANDLER then gets the core.\n"
    "--parent         reports the program that started the hook, from its own crash handler\n"
    "--print-pattern  prints a core_pattern with the hook in front of the current one, or "
    "PATTERN\n";

/* The kernel starts a core handler without a standard error, so that falls back to its log. */
__attribute__((format(printf, 1, 2))) static void complain(const char* format, ...) {
  char text[512];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  for (char* c = text; *c != '\0'; ++c) {
    if (iscntrl((unsigned char)*c)) *c = '?';
  }
  if (fcntl(STDERR_FILENO, F_GETFD) >= 0) {
    dprintf(STDERR_FILENO, "itrace-crash-hook: %s\n", text);
    return;
  }
  const int log = open("/dev/kmsg", O_WRONLY | O_CLOEXEC);
  if (log < 0) return;
  dprintf(log, "<4>itrace-crash-hook: %s\n", text);
  close(log);
}

static bool parse_number(const char* text, long most, int32_t* number) {
  char* end = NULL;
  const long value = strtol(text, &end, 10);
  if (!isdigit((unsigned char)text[0]) || *end != '\0' || value < 1 || value > most) return false;
  *number = (int32_t)value;
  return true;
}

static long now_ms(void) {
  struct timespec now = {0, 0};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* Returns zero once the daemon has dealt with the crash, or an errno within kWaitMs. */
static int report(const struct itrace_wire_message* message) {
  const long deadline = now_ms() + kWaitMs;
  int connection = 0;
  while ((connection = itrace_send(message)) == -EAGAIN && now_ms() < deadline) {
    poll(NULL, 0, kRetryMs);
  }
  if (connection < 0) return connection == -EAGAIN ? ETIMEDOUT : -connection;

  struct pollfd closed = {.fd = connection, .events = POLLIN};
  int ready = 0;
  for (long left = 0; ready <= 0 && (left = deadline - now_ms()) > 0;) {
    ready = poll(&closed, 1, (int)left);
  }
  itrace_hang_up(connection);
  return ready > 0 ? 0 : ETIMEDOUT;
}

static int report_or_complain(const struct itrace_wire_message* message) {
  const int cause = report(message);
  if (cause == 0) return kExitDone;
  complain("itraced did not take the crash: %s; see `systemctl status itraced`", strerror(cause));
  return kExitFailed;
}

static int report_parent(int count, char** words) {
  struct itrace_wire_message message = {.magic = ITRACE_WIRE_MAGIC, .kind = ITRACE_WIRE_CRASH};
  if (count < 1 || count > 2 || !parse_number(words[0], NSIG - 1, &message.signal) ||
      (count == 2 && !parse_number(words[1], INT32_MAX, &message.tid))) {
    complain("--parent needs a signal's number, and takes a thread id after it; see --help");
    return kExitUsage;
  }
  return report_or_complain(&message);
}

static int serve_as_pipe(int count, char** words) {
  /* The handler is found by its slash, so that a mistake in our own words loses no core. */
  int own = 0;
  while (own < count && words[own][0] != '/') ++own;

  struct itrace_wire_message message = {.magic = ITRACE_WIRE_MAGIC, .kind = ITRACE_WIRE_CRASH};
  const bool understood = own == 3 && parse_number(words[0], INT32_MAX, &message.pid) &&
                          parse_number(words[1], INT32_MAX, &message.tid) &&
                          parse_number(words[2], NSIG - 1, &message.signal);
  if (!understood) {
    complain("expected PID TID SIGNAL (%%P %%I %%s), then a handler's full path; see --help");
  }
  if (own == count) return understood ? report_or_complain(&message) : kExitUsage;

  /* A stopped daemon is no reason for noise at every crash. */
  if (understood && report(&message) == ETIMEDOUT) complain("itraced did not answer in time");
  execv(words[own], &words[own]);
  complain("cannot run %s: %s; correct kernel.core_pattern", words[own], strerror(errno));
  return kExitFailed;
}

static bool read_core_pattern(char* pattern, int size) {
  FILE* file = fopen(kCorePattern, "re");
  const bool read = file != NULL && fgets(pattern, size, file) != NULL;
  if (!read) complain("cannot read %s: %s", kCorePattern, strerror(errno));
  if (file != NULL) fclose(file);
  pattern[read ? strcspn(pattern, "\n") : 0] = '\0';
  return read;
}

static int print_pattern(const char* given) {
  char current[2 * kMaxPatternLength];
  if (given == NULL && !read_core_pattern(current, sizeof current)) return kExitFailed;
  const char* next = given != NULL ? given : current;
  if (strncmp(next, "|/", 2) != 0) {
    complain(
        "'%s' is not a pipe to a handler, so its cores would be lost; "
        "install systemd-coredump first",
        next);
    return kExitFailed;
  }
  if (strstr(next, "/itrace-crash-hook ") != NULL) return puts(next) < 0 ? kExitFailed : kExitDone;

  char self[PATH_MAX];
  if (realpath("/proc/self/exe", self) == NULL || strpbrk(self, " \t%") != NULL) {
    complain("core_pattern cannot name this program; install it at a path without spaces or '%%'");
    return kExitFailed;
  }
  char pattern[kMaxPatternLength + 1];
  const int length = snprintf(pattern, sizeof pattern, "|%s %%P %%I %%s %s", self, next + 1);
  if (length > kMaxPatternLength) {
    complain(
        "the pattern would be %d bytes, and the kernel keeps %d; "
        "call the handler through a symbolic link with a short path",
        length, kMaxPatternLength);
    return kExitFailed;
  }
  return puts(pattern) < 0 ? kExitFailed : kExitDone;
}

int main(int argc, char** argv) {
  if (argc < 2) {
    fputs(kUsage, stderr);
    return kExitUsage;
  }
  if (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0) {
    fputs(kUsage, stdout);
    return kExitDone;
  }
  if (strcmp(argv[1], "--version") == 0) {
    puts("itrace-crash-hook " ITRACE_VERSION);
    return kExitDone;
  }
  if (strcmp(argv[1], "--parent") == 0) return report_parent(argc - 2, argv + 2);
  if (strcmp(argv[1], "--print-pattern") == 0) {
    if (argc <= 3) return print_pattern(argv[2]);
    complain("--print-pattern takes one pattern; put it in quotes");
    return kExitUsage;
  }
  return serve_as_pipe(argc - 1, argv + 1);
}
