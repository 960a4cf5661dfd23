// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Reports crashes, and the processes that the kernel would not dump, or would dump for root alone.
//
// No record and no file tells the latter of every process: /proc cannot of root's, nor of one that
// has gone. So this looks at the current task wherever its stack is about to be copied. An ordinary
// process gets no report.
//
// Only raw tracepoints are used, since a program on a classic one can silence other tools' events,
// and be silenced by theirs.
#include "daemon/bpf/notices.bpf.h"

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

struct undumped {
  __u64 process;
  struct undumped_report range;
};

MAP(undumped_since, BPF_MAP_TYPE_LRU_HASH, 4096, struct undumped, __u64);

RINGS(dump_rings);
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

static __always_inline void report_undumped(void* context, struct task_struct* task, __u64 start,
                                            __u64 end) {
  struct undumped key = {
      mix(mix(task->group_leader->start_time, (__u32)task->tgid), task->self_exec_id),
      {start, end}};
  const __u64 now = bpf_ktime_get_ns();
  const __u64* last = bpf_map_lookup_elem(&undumped_since, &key);
  if (last && now - *last < kUndumpedRepeatNs) return;
  if (!bpf_perf_event_output(context, &dump_rings, BPF_F_CURRENT_CPU, &key.range, sizeof key.range))
    bpf_map_update_elem(&undumped_since, &key, &now, BPF_ANY);
}

// The kernel copies upwards from the stack pointer until it faults, through any mapping.
static __always_inline void look_above_stack(void* context) {
  enum { kLargestCopy = 65536, kMostMappings = 4, kAccessible = 7 };
  struct task_struct* task = bpf_get_current_task_btf();
  struct mm_struct* mm = task->mm;
  if (!bpf_core_field_exists(mm->mm_mt) || !mm || (task->flags & kKernelThread)) return;
  const __u64 sp = USER_REGISTER(task, sp);
  __u64 address = sp;
#pragma nounroll
  for (int count = 0; count < kMostMappings; ++count) {
    struct area area = {};
    if (!find_area((__u64)BPF_CORE_READ(mm, mm_mt.ma_root), address, &area)) break;
    struct vm_area_struct* mapping = (struct vm_area_struct*)area.mapping;
    const __u64 flags = BPF_CORE_READ(mapping, vm_flags);
    if (!(flags & kAccessible)) return;
    if (flags & kDontDump) return report_undumped(context, task, area.first, area.last + 1);
    address = area.last + 1;
    // The main thread's copy is cut below its arguments.
    if (address - sp >= kLargestCopy || (sp <= mm->start_stack && mm->start_stack < address))
      return;
  }
  // What lies further up is not known.
  if (address != sp) report_undumped(context, task, address, address + kLargestCopy);
}

// The sampling clock is such a timer, so this runs just before each sample.
SEC("raw_tp/hrtimer_expire_entry")
int before_sample(struct bpf_raw_tracepoint_args* context) {
  enum { kShortestPeriodNs = 10000, kLongestPeriodNs = 1000000000 };
  look(context, 0);
  const __u64 period = period_of_timer(context->args[0]);
  if (period >= kShortestPeriodNs && period <= kLongestPeriodNs) look_above_stack(context);
  return 0;
}

// A process may change its mind and then sleep, with its samples still in a ring.
SEC("raw_tp/sched_switch")
int before_sleep(void* context) {
  look(context, 0);
  return 0;
}

// A process may be gone before /proc can tell its user.
SEC("raw_tp/sched_process_exec")
int after_exec(void* context) {
  struct task_struct* task = bpf_get_current_task_btf();
  look(context, task->real_cred->euid.val != task->real_parent->real_cred->euid.val);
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
  look_above_stack(context);

  struct signal_info info = {};
  bpf_probe_read_kernel(&info, sizeof info, (void*)context->args[1]);
  struct crash_report report = {.signal = (int)signal, .code = info.code, .handled = !fatal};
  if (fatal) {
    send_notice(context, &report);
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
  send_notice(context, &report);
  return 0;
}

// For the events of function triggers, which go on to copy the stack since this returns 1.
SEC("uprobe")
int at_probe(void* context) {
  look(context, 0);
  look_above_stack(context);
  return 1;
}

// The daemon runs this once, to see that a kernel has not moved the value elsewhere.
SEC("raw_tp")
int own_dumpable(void* context) {
  (void)context;
  return (int)dumpable_of(bpf_get_current_task_btf());
}

char kLicense[] SEC("license") = "GPL";
