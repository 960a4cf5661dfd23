/* libitrace: ask itraced to save the recent past of the calling program.
 *
 * Every function is async-signal-safe and thread-safe. None blocks, allocates memory, raises a
 * signal, changes errno, keeps a descriptor or is a cancellation point.
 *
 * The daemon acts on requests once its `request` trigger is on, within that trigger's rate limit.
 * It listens on /run/itraced/request/request.sock; ITRACE_REQUEST_SOCKET, as it was when the
 * library was loaded, names another path, except in set-user-ID programs. */
#ifndef ITRACE_H
#define ITRACE_H

#include <stdint.h> /* NOLINT(modernize-deprecated-headers): also C. */

#ifdef __cplusplus
extern "C" {
#endif

enum itrace_status {
  /* The request is in the daemon's queue. Its trigger decides whether a snapshot follows. */
  ITRACE_SENT = 0,
  /* No daemon listens. */
  ITRACE_NO_DAEMON = -1,
  /* A daemon listens, and can take no more requests now. */
  ITRACE_BUSY = -2,
  /* This process could not ask: it is out of descriptors, or may not use the socket. */
  ITRACE_FAILED = -3
};

/* Asks for a snapshot. The first 255 bytes of `reason`, which may be NULL, are saved with it. */
enum itrace_status itrace_snapshot(const char* reason);

/* The same for slow work: also says that the calling thread began it at `start_ns`. */
enum itrace_status itrace_snapshot_since(const char* reason, uint64_t start_ns);

/* The time for `start_ns`: CLOCK_MONOTONIC, in nanoseconds. */
uint64_t itrace_now_ns(void);

/* A constant phrase for a status, such as "no daemon listens". */
const char* itrace_status_text(enum itrace_status status);

#ifdef __cplusplus
}
#endif

#endif
