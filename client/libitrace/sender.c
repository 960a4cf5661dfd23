#include "client/libitrace/sender.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

/* Written once, before the program runs: a signal handler may not read the environment. The path
 * is empty if the one asked for does not fit. */
static struct sockaddr_un daemon_address = {AF_UNIX, ITRACE_REQUEST_SOCKET_DEFAULT};

__attribute__((constructor)) static void read_environment(void) {
  const char* path = secure_getenv("ITRACE_REQUEST_SOCKET");
  if (path == NULL || path[0] == '\0') return;
  const size_t size = strlen(path) + 1;
  memset(daemon_address.sun_path, 0, sizeof daemon_address.sun_path);
  if (size <= sizeof daemon_address.sun_path) memcpy(daemon_address.sun_path, path, size);
}

/* The C library's connect, send and close are cancellation points. A thread cancelled in one would
 * leak the descriptor, or end the program from inside a C++ destructor. */
int itrace_send(const struct itrace_wire_message* message) {
  if (daemon_address.sun_path[0] == '\0') return -ENAMETOOLONG;
  const int connection = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (connection < 0) return -errno;
  if (syscall(SYS_connect, connection, &daemon_address, sizeof daemon_address) < 0 ||
      syscall(SYS_sendto, connection, message, sizeof *message, MSG_NOSIGNAL, NULL, 0) < 0) {
    const int cause = errno;
    itrace_hang_up(connection);
    return -cause;
  }
  return connection;
}

void itrace_hang_up(int connection) { syscall(SYS_close, connection); }
