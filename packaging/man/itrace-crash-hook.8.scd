itrace-crash-hook(8)

# NAME

itrace-crash-hook - tell the itraced flight recorder of a crash

# SYNOPSIS

*itrace-crash-hook* _PID_ _TID_ _SIGNAL_ [_HANDLER_ [_ARGUMENT_...]]

*itrace-crash-hook* *--parent* _SIGNAL_ [_TID_]

*itrace-crash-hook* *--print-pattern* [_PATTERN_]

# DESCRIPTION

*itraced*(8) sees crashes by itself, and sooner than any hook. This program is for
kernels on which it cannot, as *itracectl doctor* tells, and for programs whose
own handler hides their crashes. A crash that is seen twice gives one snapshot.

The first form is a pipe for _kernel.core_pattern_, which gives it *%P %I %s*. It
reports the crash, waits at most 2 seconds for the daemon to copy its rings, and
then executes _HANDLER_, a full path, which reads the untouched core. That
happens even when the daemon is absent or hung. With no _HANDLER_ no core is kept.

*--parent*
	Report that the process which started the hook has crashed. Call it with
	*vfork*(2) and *execve*(2) from a signal handler, and wait for it.

*--print-pattern*
	Print a pattern that puts the hook in front of the current core handler, or
	of _PATTERN_. Fails if that is no pipe, or if the result would pass the
	kernel's limit of 127 bytes. Changes nothing.

# ENVIRONMENT

*ITRACE_REQUEST_SOCKET*
	The daemon's socket, in place of _/run/itraced/request/request.sock_.

# EXIT STATUS

That of _HANDLER_. Without one: 0 if the daemon dealt with the report, 1 if not,
and 2 on wrong usage.

# EXAMPLE

```
pattern=$(itrace-crash-hook --print-pattern) &&
  echo "kernel.core_pattern=$pattern" >/etc/sysctl.d/60-itraced.conf
sysctl -p /etc/sysctl.d/60-itraced.conf
```

# SEE ALSO

*itraced*(8), *core*(5), *systemd-coredump*(8)
