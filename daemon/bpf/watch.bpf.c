// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Reports crashes, and the processes that the kernel would not dump, or would dump for root alone.
//
// No record and no file tells the latter of every process: /proc cannot of root's, nor of one that
// has gone. So this looks at the current task wherever its stack is about to be copied. An ordinary
// process gets no report.
//
// Only raw tracepoints are used, since a program on a classic one can silence other tools' events,
// and be silenced by theirs.
#include "daemon/bpf/kernel.bpf.h"
#include "daemon/bpf/reports.h"

// A process that keeps changing its mind must not fill the ring.
static const __u64 kRelaxAfterNs = 100000000;

struct reported {
  __u64 start_time;  // These two tell one program from the next under the same pid.
  __u64 exec_id;
  __u64 time_ns;
  __u64 dumpable;
};

// One that is forgotten is reported again.
struct {
  __uint(type, BPF_MAP_TYPE_LRU_HASH);
  __uint(max_entries, 8192);
  __type(key, int);
  __type(value, struct reported);
} reported SEC(".maps");

RINGS(dump_rings);
RINGS(notice_rings);
RINGS(handled_rings);

static __always_inline void look(void* context, int report_anyway) {
  struct task_struct* task = bpf_get_current_task_btf();
  struct mm_struct* mm = task->mm;
  if (!mm || (task->flags & kKernelThread)) return;
  const __u32 dumpable = stacks_dumpable(task);
  const int pid = task->tgid;
  const struct reported* last = bpf_map_lookup_elem(&reported, &pid);
  if (!last && dumpable == kOwner && !report_anyway) return;

  struct reported now = {task->group_leader->start_time, task->self_exec_id, 0, dumpable};
  const int known = last && last->start_time == now.start_time && last->exec_id == now.exec_id;
  if (known && last->dumpable == dumpable && !report_anyway) return;
  now.time_ns = bpf_ktime_get_ns();
  if (known && !report_anyway && (dumpable == kOwner || last->dumpable == kNever) &&
      now.time_ns - last->time_ns < kRelaxAfterNs) {
    return;
  }

  // What a full ring refuses is tried again at the next look.
  struct dump_report report = {dumpable, task->real_cred->euid.val};
  if (bpf_perf_event_output(context, &dump_rings, BPF_F_CURRENT_CPU, &report, sizeof report))
    return;
  if (dumpable == kOwner) {
    bpf_map_delete_elem(&reported, &pid);
  } else {
    bpf_map_update_elem(&reported, &pid, &now, BPF_ANY);
  }
}

// The sampling clock is such a timer, so this runs just before each sample.
SEC("raw_tp/hrtimer_expire_entry")
int before_sample(void* context) {
  look(context, 0);
  return 0;
}

// A process may change its mind and then sleep, with its samples still in a ring.
SEC("raw_tp/sched_switch")
int before_sleep(void* context) {
  look(context, 0);
  return 0;
}

// Its notices share a ring with those of crashes: twenty a second, after a burst of as many.
static __always_inline void report_unlinked_program(void* context, struct mm_struct* mm) {
  enum { kTmpfs = 0x01021994, kSecond = 1000000000 };
  static __u64 paid_until;
  const struct inode* inode = mm->exe_file->f_inode;
  if (inode->i_nlink != 0 || inode->i_sb->s_magic != kTmpfs) return;
  const __u64 now = bpf_ktime_get_ns();
  if (paid_until > now + kSecond) return;
  paid_until = (paid_until > now ? paid_until : now) + kSecond / 20;
  struct crash_report report = {.unlinked_program = 1};
  bpf_perf_event_output(context, &notice_rings, BPF_F_CURRENT_CPU, &report, sizeof report);
}

// A process may be gone before /proc can tell its user.
SEC("raw_tp/sched_process_exec")
int after_exec(void* context) {
  struct task_struct* task = bpf_get_current_task_btf();
  look(context, task->real_cred->euid.val != task->real_parent->real_cred->euid.val);
  report_unlinked_program(context, task->mm);
  return 0;
}

SEC("raw_tp/signal_deliver")
int at_signal(struct bpf_raw_tracepoint_args* context) {
  const __u64 signal = context->args[0];

  unsigned long handler = kIgnore;  // The first field of struct k_sigaction.
  bpf_probe_read_kernel(&handler, sizeof handler, (void*)context->args[2]);
  const int fatal = handler == kDefault && dumps_core(signal);
  look(context, fatal);
  if (!fatal && (handler <= kIgnore || !is_fault(signal))) return 0;

  struct signal_info info = {};
  bpf_probe_read_kernel(&info, sizeof info, (void*)context->args[1]);
  struct crash_report report = {.signal = (int)signal, .code = info.code, .handled = !fatal};
  if (fatal) {
    bpf_perf_event_output(context, &notice_rings, BPF_F_CURRENT_CPU, &report, sizeof report);
  } else {
    bpf_perf_event_output(context, &handled_rings, BPF_F_CURRENT_CPU, &report, sizeof report);
  }
  return 0;
}

// Its argument is a tid in some kernels, and a task in others.
SEC("raw_tp/mark_victim")
int at_oom_kill(struct bpf_raw_tracepoint_args* context) {
  const __u64 victim = context->args[0];
  struct crash_report report = {.oom_victim = (int)victim};
  if (victim >> 32) report.oom_victim = BPF_CORE_READ((struct task_struct*)victim, pid);
  bpf_perf_event_output(context, &notice_rings, BPF_F_CURRENT_CPU, &report, sizeof report);
  return 0;
}

// For the events of function triggers, which go on to copy the stack since this returns 1.
SEC("uprobe")
int at_probe(void* context) {
  look(context, 0);
  return 1;
}

// The daemon runs this once, to see that a kernel has not moved the value elsewhere.
SEC("raw_tp")
int own_dumpable(void* context) {
  (void)context;
  return (int)dumpable_of(bpf_get_current_task_btf());
}

char kLicense[] SEC("license") = "GPL";
