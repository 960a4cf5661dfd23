// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Since when each thread has been off its CPU, and in what state.
#pragma once

#include "daemon/bpf/reading.bpf.h"
#include "daemon/bpf/wait_records.h"

enum { kSleeperSlots = 32768 };

// Threads share a slot by their numbers, so that nothing is allocated inside the scheduler.
struct sleeper {
  int tid;
  __u32 switches;
  __u64 left_ns;
  __u64 woken_ns;  // Zero while it sleeps.
  int waker_pid;
  int waker_tid;
  __u8 state;
  __u8 cause;
  __u8 owes_stack;
};

struct note {
  struct wait_head head;
  struct work work;
  struct runtime_work runtime;
};

MAP(sleepers, BPF_MAP_TYPE_ARRAY, kSleeperSlots, __u32, struct sleeper);

static __always_inline struct sleeper* slot_of(int tid) {
  const __u32 index = (__u32)tid % kSleeperSlots;
  return bpf_map_lookup_elem(&sleepers, &index);
}

static __always_inline __u32 switches_of(struct task_struct* task) {
  return (__u32)(task->nvcsw + task->nivcsw);
}

static __always_inline int is_current_for(const struct sleeper* slot, struct task_struct* task) {
  return slot->tid == task->pid && slot->switches == switches_of(task);
}

static __always_inline __u8 runnable_state(struct task_struct* task) {
  const int throttled =
      bpf_core_field_exists(task->se.cfs_rq->throttle_count) && task->se.cfs_rq->throttle_count;
  return throttled ? kStateThrottled : kStateRunnable;
}

// Of a thread that is not running.
static __always_inline __u8 state_of(struct task_struct* task) {
  enum { kUninterruptible = 2, kStopped = 4 | 8 | 0x8000, kWaking = 0x200, kNoLoad = 0x400 };
  const unsigned int state = task->__state;
  if (state == 0 || state == kWaking) return runnable_state(task);
  if (state & kStopped) return kStateStopped;
  if ((state & (kUninterruptible | kNoLoad)) != kUninterruptible) return kStateAsleep;
  return BPF_CORE_READ_BITFIELD(task, in_iowait) ? kStateIo : kStateUninterruptible;
}

static __always_inline int is_runnable(__u8 state) {
  return state == kStateRunnable || state == kStateThrottled;
}

// The threads of a pool have their stacks at the same place within a page. Since glibc 2.41, most
// system calls that block are made at one address.
static __always_inline __u64 place_of(struct task_struct* task) {
  const __u64 call = mix(mix(USER_REGISTER(task, ip), 1), USER_REGISTER(task, system_call));
  return mix(call, USER_REGISTER(task, sp) % kPage);
}

// Above a thread's stack lies its control block.
static __always_inline __u64 stack_wanted(struct task_struct* task, __u64 most) {
  const __u64 below_block = task->thread.fsbase - USER_REGISTER(task, sp);
  return below_block < most ? below_block : most;
}
