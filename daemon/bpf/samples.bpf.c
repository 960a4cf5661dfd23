// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Adds the records of runtime_records.h to each sample.
#include "daemon/bpf/runtimes.bpf.h"

struct cpu {
  __u64 written;
  struct work work;
  struct runtime_work own;
};

// A thread that has shown no runtime.
struct plain {
  int tid;
  __u32 exec_id;
  __u64 since_ns;
  __u64 next_look_ns;
};

enum { kPlainSlots = 4096 };

RINGS(runtime_rings);
MAP(settings, BPF_MAP_TYPE_ARRAY, 1, __u32, struct runtime_settings);
MAP(cpus, BPF_MAP_TYPE_PERCPU_ARRAY, 1, __u32, struct cpu);
MAP(plains, BPF_MAP_TYPE_ARRAY, kPlainSlots, __u32, struct plain);

static __always_inline long write_runtime_record(struct reading* reading, void* record, __u64 size,
                                                 const int outside) {
  (void)outside;
  struct cpu* cpu = entry_of(&cpus, 0);
  if (cpu) cpu->written += size + kSampleBytes;
  return bpf_perf_event_output(reading->context, &runtime_rings, BPF_F_CURRENT_CPU, record, size);
}

// The sampling clock is a timer inside its event. A program on the event itself would have to be
// attached anew with each ring, and could lose samples.
SEC("raw_tp/hrtimer_expire_entry")
int before_sample(struct bpf_raw_tracepoint_args* context) {
  const __u64 kLongestPauseNs = 100000000;
  const struct runtime_settings* wanted = entry_of(&settings, 0);
  struct task_struct* task = bpf_get_current_task_btf();
  if (!wanted || !wanted->epochs.bytes || !task->mm || (task->flags & kKernelThread)) return 0;
  if (period_of_timer(context->args[0]) != wanted->period_ns) return 0;

  struct cpu* cpu = entry_of(&cpus, 0);
  struct plain* plain = entry_of(&plains, (__u32)task->pid % kPlainSlots);
  if (!cpu || !plain) return 0;
  const __u64 now = bpf_ktime_get_ns();
  if (plain->tid != task->pid || plain->exec_id != (__u32)task->self_exec_id)
    *plain = (struct plain){task->pid, (__u32)task->self_exec_id, now, 0};
  if ((now < plain->next_look_ns && !known_python(task)) || !begin_work(&cpu->work, task)) return 0;
  struct reading reading = {context, &cpu->work, &cpu->own, task};
  cpu->own.epoch = epoch_of(&wanted->epochs, cpu->written);
  read_runtime(&reading, 0);
  if (has_calls(&cpu->own.stack)) write_runtime(&reading, 0, 0);
  // Most threads never have one, and a program starts its own early.
  const __u64 pause = cpu->own.stack.head.kind ? 0 : (now - plain->since_ns) / 8;
  plain->next_look_ns = now + (pause < kLongestPauseNs ? pause : kLongestPauseNs);
  return 0;
}

char kLicense[] SEC("license") = "GPL";
