// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// What death.bpf.c writes, as the raw part of a sample. A keeper holds these across upgrades, so a
// new layout needs new kinds.
#pragma once

#include <linux/types.h>

// NOLINTBEGIN(modernize-avoid-c-arrays,performance-enum-size): it is C too.
enum last_kind {
  // `signal`, and in `count` how many threads will report.
  kLastDeath = 1,
  // `registers` and `signal` at a delivery `age_ns` ago, and the stack from `address`.
  kLastFault = 2,
  // `registers`, and the stack from `address`.
  kLastThread = 3,
  // The kernel's return addresses of a thread that was asleep.
  kLastSleep = 4,
  // What was at `address`.
  kLastMemory = 5,
  // The command line.
  kLastArguments = 6,
  // A struct last_file for each file of code.
  kLastFiles = 7,
  // Only an `address`.
  kLastAbortMessage = 8,
  kLastException = 9,
  // A Rust panic's message of `count` bytes at `address`, and in `age_ns` where its Location is.
  kLastRustPanic = 10,
};

enum { kLastDataBytes = 16384, kLastMostThreads = 1024 };

// As struct pt_regs.
struct last_registers {
  __u64 r15, r14, r13, r12, bp, bx, r11, r10, r9, r8, ax, cx, dx, si, di;
  __u64 system_call, ip, cs, flags, sp, ss;
};

struct last_mapping {
  __u32 known;
  __u32 mapped;
  __u64 flags;  // VM_*.
  __u64 file_offset;
  __u64 file_size;
  char file[64];
};

struct last_sender {
  __s32 pid;  // Zero if no process is known to have sent it.
  __s32 tid;
  __u32 uid;
  __u32 reserved;
  char name[16];
};

struct last_signal {
  __s32 number;
  __s32 code;
  __u64 address;
  __s32 system_call;
  __u32 architecture;
  __u64 page_fault;  // The processor's error code.
  struct last_sender sender;
  struct last_mapping mapping;
};

// The file that is really behind a mapping: under overlayfs, that of the layer.
struct last_file {
  __u64 start;
  __u64 inode;
  __u32 device;  // The minor number is the low 20 bits.
  __u32 generation;
};

// Beyond `birth`, fields that its kind does not name hold nonsense. `size` bytes of data follow.
struct last_record {
  __u32 kind;
  __u32 size;
  __s32 pid;
  __s32 tid;
  __u64 birth;  // Tells the process from others with its pid.
  __u64 address;
  __u64 count;
  __u64 age_ns;
  struct last_registers registers;
  struct last_signal signal;
};
// NOLINTEND(modernize-avoid-c-arrays,performance-enum-size)
