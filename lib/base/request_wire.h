/* What libitrace and itrace-crash-hook send to the daemon. Valid C and C++; frozen once released,
 * since programs link their own copy of the sender.
 *
 * The sender connects to a SOCK_SEQPACKET socket and sends one message. The daemon learns who asks
 * from SO_PEERCRED. It closes the connection once the rings are copied, or the message is refused;
 * a sender need not wait for that. */
#pragma once

#include <stdint.h> /* NOLINT(modernize-deprecated-headers): also C. */

/* Relative to the runtime directory. The folder holds nothing else, so it can be mounted into
 * containers. ITRACE_REQUEST_SOCKET overrides the whole path for senders. */
#define ITRACE_REQUEST_SOCKET_NAME "request/request.sock"
#define ITRACE_REQUEST_SOCKET_DEFAULT "/run/itraced/" ITRACE_REQUEST_SOCKET_NAME

enum {
  ITRACE_WIRE_MAGIC = 0x31525449, /* "ITR1" */
  ITRACE_WIRE_REASON_SIZE = 256,

  /* The sender wants a snapshot of itself. `tid` is in the sender's pid namespace. */
  ITRACE_WIRE_REQUEST = 1,
  /* A process has crashed. Root in the daemon's pid namespace names it by `pid` and `tid`. With
   * `pid` zero it is the sender's parent, which must belong to the sender's user. */
  ITRACE_WIRE_CRASH = 2,
};

struct itrace_wire_message {
  uint32_t magic;
  uint32_t kind;
  int32_t pid;
  int32_t tid;
  int32_t signal;
  uint32_t reserved;
  /* For a scope that overran: its start and the time of asking, both on the sender's
   * CLOCK_MONOTONIC. Otherwise both zero. */
  uint64_t start_ns;
  uint64_t now_ns;
  char reason[ITRACE_WIRE_REASON_SIZE]; /* NOLINT(modernize-avoid-c-arrays): NUL-padded. */
};
