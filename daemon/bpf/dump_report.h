// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// What dump_watch.bpf.c writes, as the raw part of a sample of the process that it is about. A
// keeper holds these across upgrades, so fields are only ever added.
#pragma once

#include <linux/types.h>

struct dump_report {
  __u32 dumpable;  // As PR_GET_DUMPABLE gives it, or 0 if coredump_filter leaves out stacks.
  __u32 uid;       // The effective one.
};
