itrace_snapshot(3)

# NAME

itrace_snapshot, itrace_snapshot_since, itrace_now_ns, itrace_status_text - ask the itraced flight recorder for a snapshot

# SYNOPSIS

```
#include <itrace.h>

enum itrace_status itrace_snapshot(const char *reason);
enum itrace_status itrace_snapshot_since(const char *reason, uint64_t start_ns);
uint64_t itrace_now_ns(void);
const char *itrace_status_text(enum itrace_status status);
```

Compile and link with *pkg-config --cflags --libs itrace*.

# DESCRIPTION

*itrace_snapshot*() asks *itraced*(8) to save the recent past of the caller. The
first 255 bytes of _reason_, which may be NULL, are saved with it. The daemon acts
once its *request* trigger is on, within that trigger's rate limit. Any user may
ask; asking gives no right to read.

*itrace_snapshot_since*() also says that the calling thread began some slow work at
_start_ns_, a time from *itrace_now_ns*(). In C++, *itrace::DeadlineScope* of
_<itrace.hpp>_ calls it when a scope overruns a deadline.

Every function is async-signal-safe and thread-safe. None blocks, allocates
memory, changes _errno_ or is a cancellation point.

# RETURN VALUE

*ITRACE_SENT*
	The request is in the daemon's queue.

*ITRACE_NO_DAEMON*
	No daemon listens.

*ITRACE_BUSY*
	The daemon can take no more requests now.

*ITRACE_FAILED*
	The process is out of descriptors, or may not use the socket.

*itrace_status_text*() gives a constant phrase for each.

# ENVIRONMENT

*ITRACE_REQUEST_SOCKET*
	The daemon's socket, in place of _/run/itraced/request/request.sock_. Read
	once, when the library is loaded, and ignored in set-user-ID programs.

# SEE ALSO

*itraced*(8), *itracectl*(1)
