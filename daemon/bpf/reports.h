// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// What watch.bpf.c writes, as the raw part of a sample of the current thread. A keeper
// holds these across upgrades, so fields are only ever added.
#pragma once

#include <linux/types.h>

struct dump_report {
  __u32 dumpable;  // As PR_GET_DUMPABLE gives it, or 0 if coredump_filter leaves out stacks.
  __u32 uid;       // The effective one.
};

// A mapping that no core dump would have, within reach of a copy of the thread's stack. It is told
// from a dump_report by its size, and repeated after kUndumpedRepeatNs if it is still met.
struct undumped_report {
  __u64 start;
  __u64 end;
};
static const __u64 kUndumpedRepeatNs = 1000000000;

// A signal that dumps core or is a fault, on its way to the thread; or else an OOM kill.
struct crash_report {
  __s32 oom_victim;  // One of its threads. Zero for a signal.
  __s32 signal;
  __s32 code;
  __u32 handled;
  // The signal was delivered earlier, and its handler has now exited with this status. With no
  // signal, a Go program has failed.
  __u32 exited;
  __u32 exit_status;
};
