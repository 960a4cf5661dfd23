#include "client/libitrace/itrace.h"

#include <errno.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "client/libitrace/sender.h"

/* Copies as much of `reason` as fits, without cutting a UTF-8 character in two. */
static void copy_reason(struct itrace_wire_message* message, const char* reason) {
  if (reason == NULL) return;
  size_t length = strnlen(reason, sizeof message->reason - 1);
  for (int step = 0; step < 3 && (reason[length] & 0xc0) == 0x80; ++step) --length;
  memcpy(message->reason, reason, length);
}

static enum itrace_status status_of(int cause) {
  switch (cause) {
    case ENOENT:
    case ENOTDIR:
    case ECONNREFUSED:
      return ITRACE_NO_DAEMON;
    case EAGAIN:
    case EPIPE:
    case ECONNRESET:
      return ITRACE_BUSY;
    default:
      return ITRACE_FAILED;
  }
}

static enum itrace_status request(const char* reason, uint64_t start_ns) {
  const int saved_errno = errno;
  struct itrace_wire_message message = {
      .magic = ITRACE_WIRE_MAGIC,
      .kind = ITRACE_WIRE_REQUEST,
      .tid = (int32_t)syscall(SYS_gettid),
      .start_ns = start_ns,
      .now_ns = start_ns == 0 ? 0 : itrace_now_ns(),
  };
  copy_reason(&message, reason);
  const int connection = itrace_send(&message);
  if (connection >= 0) itrace_hang_up(connection);
  errno = saved_errno;
  return connection >= 0 ? ITRACE_SENT : status_of(-connection);
}

enum itrace_status itrace_snapshot(const char* reason) { return request(reason, 0); }

enum itrace_status itrace_snapshot_since(const char* reason, uint64_t start_ns) {
  return request(reason, start_ns);
}

uint64_t itrace_now_ns(void) {
  struct timespec now = {0, 0};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (uint64_t)now.tv_sec * 1000000000U + (uint64_t)now.tv_nsec;
}

const char* itrace_status_text(enum itrace_status status) {
  switch (status) {
    case ITRACE_SENT:
      return "sent to the daemon";
    case ITRACE_NO_DAEMON:
      return "no daemon listens";
    case ITRACE_BUSY:
      return "the daemon is busy";
    case ITRACE_FAILED:
      return "the request socket cannot be used";
  }
  return "unknown status";
}
