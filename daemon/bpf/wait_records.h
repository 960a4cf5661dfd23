// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// What waits.bpf.c writes and reads. A keeper holds the rings across upgrades, so a new layout
// needs a new version. Times are CLOCK_MONOTONIC.
#pragma once

#include "daemon/bpf/last_records.h"
#include "daemon/bpf/runtime_records.h"

// NOLINTBEGIN(modernize-avoid-c-arrays,performance-enum-size): it is C too.
enum { kWaitVersion = 1, kTurnsInBatch = 40, kWaitFrames = 32 };

// The numbers of these three are those of details.proto.
enum wait_state {
  kStateAsleep = 0,
  kStateRunnable = 1,
  kStateUninterruptible = 2,
  kStateIo = 3,
  kStateThrottled = 4,
  kStateStopped = 5,
  kStateRunning = 6,
};

enum wait_cause {
  kByThread = 0,
  kByLocalPacket = 1,
  kByTimer = 2,
  kByIo = 3,
  kByNetwork = 4,
  kByInterrupt = 5,
  kByEnding = 6,
};

enum wait_object_kind {
  kOnNothingKnown = 0,
  kOnFutex = 1,
  kOnFile = 2,
  kOnFileLock = 3,
  kOnPipe = 4,
  kOnSocket = 5,
};

// A switch from one thread to another, or the waking of one by another.
struct turn {
  __u32 after_ns;  // Since the batch's start.
  __u8 is_waking;  // 2 if the thread is woken into a cgroup that is throttled.
  __u8 why;        // The state that the first thread is left in, or the waking's cause.
  __u16 place;     // See wait_head. Zero for a short wait.
  __s32 from_pid;
  __s32 from_tid;
  __s32 to_pid;
  __s32 to_tid;
};

// To write a record for each turn would cost as much as perf's own do. A batch is written when it
// closes, and before that whenever the daemon asks, so it may be in a ring several times.
struct turn_batch {
  __u16 version;
  __u16 closed;
  __u32 count;
  __u64 start_ns;
  __u64 written_ns;  // With the sample's time, this ties the two clocks together.
  struct turn turns[kTurnsInBatch];
};

struct wait_object {
  __u8 kind;
  __u8 is_lock;
  __u8 has_timeout;
  __u8 is_client;
  __s32 owner;  // Of a mutex, in its own pid namespace.
  __u64 address;
  // What holders of the other end, and of the socket that it was to be accepted from, report.
  __u64 peer_key;
  __u64 listener_key;
  __u16 family;
  __u16 remote_port;
  __u8 remote_address[16];
  __u32 is_shared;
  char names[3][48];  // A file's, and those of the folders around it.
};

enum wait_kind {
  kWaitSleeper = 1,  // It has just got a CPU again.
  kWaitWaker = 2,    // `other_tid` is the sleeper, and only the stacks are its own.
  kWaitThread = 3,   // From the iterator.
};

// A last_record follows, with the thread's ids, its registers and its stack.
struct wait_head {
  __u16 version;
  __u8 kind;
  __u8 state;
  __u8 cause;
  __u8 dumpable;
  // The same for a thread's waits in one system call, at one address and depth of its stack.
  __u16 place;
  __s32 other_pid;
  __s32 other_tid;
  __s32 namespace_tid;
  __u32 chain_bytes;
  __u64 now_ns;
  __u64 left_ns;  // Zero if unknown.
  __u64 woken_ns;
  __u64 exit_futex;  // What a thread that joins this one waits on.
  struct wait_object object;
  __u64 chain[kWaitFrames];
};

struct wait_holder {
  __u64 key;
  __s32 pid;
  __u32 reserved;
};

struct wait_settings {
  __u32 paused;
  __u32 turns;
  __u64 shortest_ns;  // Zero if no stacks are wanted.
  struct runtime_epochs epochs;
};

struct thread_order {
  __u64 serial;  // Entries of other orders are stale.
  __u64 everybody;
  __u64 runtimes;
};

enum stall_kind {
  kStallDisk = 0,
  kStallRunnable = 1,
  kStallLock = 2,
  kStallSleep = 3,
  kStallKinds
};

struct stall_order {
  __u64 shortest_ns[kStallKinds];  // Zero if that kind is not wanted.
};

struct stall_report {
  __s32 pid;
  __s32 tid;
  __u32 kind;
  __u32 switches;  // It stays the same for as long as the wait does.
  __u64 since_ns;  // Zero if unknown.
};

// From exits.bpf.c.
struct exit_report {
  __u64 time_ns;
  __u64 birth;
  __u64 cgroup_id;
  __s32 pid;
  __s32 tid;
  __u32 code;  // As wait() gives it.
  __u32 lost;  // So far.
  struct last_sender sender;
};
// NOLINTEND(modernize-avoid-c-arrays,performance-enum-size)
