// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// What runtimes.bpf.h writes: the parts of a call stack that are not on the thread's stack. These
// go into the ring of the sample, wait or death that they belong to. A keeper holds the rings
// across upgrades, so a new layout needs new kinds.
#pragma once

#include <linux/types.h>

// NOLINTBEGIN(modernize-avoid-c-arrays,performance-enum-size): it is C too.
// No last_kind has these numbers, and no version of a wait_head.
enum runtime_kind {
  // A runtime_stack, and a python_frame for each call, innermost first.
  kPythonStack = 0x100,
  // A python_code, its name, its file's name and its table of lines.
  kPythonCode = 0x101,
  // A runtime_stack, and the start of the goroutine's stack unless the thread is on that.
  kGoStack = 0x102,
};

enum { kMostPythonFrames = 256, kRuntimeStackBytes = 4096, kAtDeath = 1 };

// The numbers are those of details.proto.
enum runtime_end { kEndsWhole = 0, kEndsTooDeep = 1, kEndsUnreadable = 2 };

// A last_record begins alike.
struct runtime_head {
  __u32 kind;
  __u32 size;  // Of what follows the struct that begins with this.
  __s32 pid;
  __s32 tid;
  __u64 birth;
};

struct runtime_stack {
  struct runtime_head head;
  __u64 moment_ns;  // The now_ns of its wait_head, or kAtDeath, or zero for a sample.
  // Python's is the pthread_t, and Go's the goroutine.
  __u64 thread;
  __u64 lock_holder;  // The pthread_t of the thread that has the awaited lock, or zero.
  __u64 sp;           // These two are the goroutine's.
  __u64 ip;
  __u16 version;  // 309 for Python 3.9.
  __u8 end;
  __u8 dumpable;
  __u32 awaits_lock;  // It waits for the GIL.
};

struct python_frame {
  __u64 code;
  __s32 instruction;  // As its version counts them.
  // If it is the first of a native call of the interpreter: the low half of an address in that
  // call's frame. Zero before 3.11, where each Python call is a native one.
  __u32 anchor;
};

struct python_code {
  struct runtime_head head;
  __u64 code;
  __s32 first_line;
  __u16 sizes[3];
  __u8 widths[2];  // Of each character in the two names.
  __u32 reserved;
};

// A code object is described once in each epoch of a ring, which is a part of its size.
struct runtime_epochs {
  __u64 bytes;       // Zero if nothing is to be copied.
  __u64 generation;  // It changes with the rings.
};

struct runtime_settings {
  struct runtime_epochs epochs;
  __u64 period_ns;  // Of the sampling clock.
};
// NOLINTEND(modernize-avoid-c-arrays,performance-enum-size)
