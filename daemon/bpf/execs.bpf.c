// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Reports each process that begins a program that is in memory alone, on the ring of its CPU.
#include "daemon/bpf/exec_rings.h"
#include "daemon/bpf/kernel.bpf.h"

struct ring {
  __uint(type, BPF_MAP_TYPE_RINGBUF);
  __uint(max_entries, kExecRingBytes);
};

struct {
  __uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
  __uint(max_entries, kOtherCpus + 1);
  __type(key, __u32);
  __array(values, struct ring);
} exec_rings SEC(".maps");

// A report takes the CPU from the process for a moment: twenty a second, after a burst of as many.
static __always_inline int may_report(void) {
  enum { kSecond = 1000000000 };
  static __u64 paid_until;
  const __u64 now = bpf_ktime_get_ns();
  if (paid_until > now + kSecond) return 0;
  paid_until = (paid_until > now ? paid_until : now) + kSecond / 20;
  return 1;
}

SEC("raw_tp/sched_process_exec")
int at_exec(void* context) {
  enum { kTmpfs = 0x01021994 };
  (void)context;
  struct task_struct* task = bpf_get_current_task_btf();
  const struct inode* inode = task->mm->exe_file->f_inode;
  if (inode->i_nlink != 0 || inode->i_sb->s_magic != kTmpfs || !may_report()) return 0;
  const __u32 cpu = bpf_get_smp_processor_id();
  const __u32 others = kOtherCpus;
  void* ring = bpf_map_lookup_elem(&exec_rings, &cpu);
  if (!ring) ring = bpf_map_lookup_elem(&exec_rings, &others);
  int pid = task->tgid;
  if (ring) bpf_ringbuf_output(ring, &pid, sizeof pid, 0);
  return 0;
}

char kLicense[] SEC("license") = "GPL";
