/* Sends one message to the daemon's request socket. Shared by libitrace and itrace-crash-hook. */
#pragma once

#include "lib/base/request_wire.h"

/* Never blocks, and is async-signal-safe. Returns the connection, which the daemon will close when
 * it has acted, or a negative errno. May change errno. */
int itrace_send(const struct itrace_wire_message* message);

/* close(2), without being a cancellation point. */
void itrace_hang_up(int connection);
