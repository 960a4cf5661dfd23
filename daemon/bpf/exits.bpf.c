// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Reports each process that ends with a failure status or by a signal.
#include "daemon/bpf/kernel.bpf.h"
#include "daemon/bpf/wait_records.h"

struct {
  __uint(type, BPF_MAP_TYPE_RINGBUF);
  __uint(max_entries, 256 * 1024);
} exits SEC(".maps");

MAP(senders, BPF_MAP_TYPE_LRU_HASH, 4096, __u64, struct last_sender);  // By pid and signal.

SEC("raw_tp/signal_generate")
int at_sending(struct bpf_raw_tracepoint_args* context) {
  const __u64 key =
      (__u64)BPF_CORE_READ((struct task_struct*)context->args[2], tgid) << 8 | context->args[0];
  if (!is_sent_by_process(context)) {
    bpf_map_delete_elem(&senders, &key);
    return 0;
  }
  const struct last_sender sender = current_sender();
  bpf_map_update_elem(&senders, &key, &sender, BPF_ANY);
  return 0;
}

SEC("raw_tp/sched_process_exit")
int at_exit(void* context) {
  enum { kGroupExit = 4 };
  static __u32 lost;
  (void)context;
  struct task_struct* task = bpf_get_current_task_btf();
  const int code =
      task->signal->flags & kGroupExit ? task->signal->group_exit_code : task->exit_code;
  if (code == 0 || task->signal->live.counter != 0 || (task->flags & kKernelThread)) return 0;
  struct exit_report report = {bpf_ktime_get_ns(),
                               task->group_leader->start_time,
                               bpf_get_current_cgroup_id(),
                               task->tgid,
                               task->pid,
                               (__u32)code,
                               lost,
                               {}};
  const __u64 key = (__u64)task->tgid << 8 | (code & 127);
  const struct last_sender* sender = bpf_map_lookup_elem(&senders, &key);
  if (sender) report.sender = *sender;
  bpf_map_delete_elem(&senders, &key);
  if (bpf_ringbuf_output(&exits, &report, sizeof report, 0)) __sync_fetch_and_add(&lost, 1);
  return 0;
}

char kLicense[] SEC("license") = "GPL";
