// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Tells the daemon of a crash. A loop can crash faster than the daemon reads, so repeats go to a
// ring of their own, and a full one loses nothing but repeats.
#pragma once

#include <linux/errno.h>

#include "daemon/bpf/memory.bpf.h"
#include "daemon/bpf/reports.h"

static const __u64 kSecond = 1000000000;

RINGS(notice_rings);
RINGS(repeat_rings);
MAP(paid_until, BPF_MAP_TYPE_LRU_HASH, 8192, __u64, __u64);

// Allows one for each `price_ns`, after a burst.
static __always_inline int try_to_pay(__u64 key, __u64 price_ns, __u64 burst) {
  const __u64* paid = bpf_map_lookup_elem(&paid_until, &key);
  const __u64 now = bpf_ktime_get_ns();
  const __u64 until = (paid && *paid > now ? *paid : now) + price_ns;
  if (until > now + burst * price_ns) return 0;
  bpf_map_update_elem(&paid_until, &key, &until, BPF_ANY);
  return 1;
}

static __always_inline __u64 program_of(struct task_struct* task) {
  return (__u64)BPF_CORE_READ(task, mm, exe_file, f_inode, i_ino);
}

// A place is what tells bugs apart without an unwinder, wherever a process was loaded. Every
// abort() is at one instruction, but seldom as deep in the stack. The smallest usual ring holds 15
// notices, so a program that crashes at ever new places has a budget too.
VERIFIED_ONCE int is_repeat(int signal) {
  enum { kPlaceBurst = 2, kProgramBurst = 8 };
  struct task_struct* task = bpf_get_current_task_btf();
  const __u64 program = mix(service_of(task), program_of(task));
  const __u64 sp = USER_REGISTER(task, sp);
  const __u64 top = task->pid == task->tgid ? BPF_CORE_READ(task, mm, start_stack) : 0;
  const __u64 place =
      mix(mix(mix(program, (__u32)signal), USER_REGISTER(task, ip) % kPage), (top - sp) % kPage);
  return !try_to_pay(place, 10 * kSecond, kPlaceBurst) ||
         !try_to_pay(program, kSecond, kProgramBurst);
}

static __always_inline void send_notice(void* context, struct crash_report* report) {
  if (!is_repeat(report->signal) || bpf_perf_event_output(context, &repeat_rings, BPF_F_CURRENT_CPU,
                                                          report, sizeof *report) == -ENOENT)
    bpf_perf_event_output(context, &notice_rings, BPF_F_CURRENT_CPU, report, sizeof *report);
}
