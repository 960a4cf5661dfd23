// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Iterators, which look at threads from outside and do not stop them.
#pragma once

#include "daemon/bpf/objects.bpf.h"
#include "daemon/bpf/runtimes.bpf.h"

struct bpf_iter_meta {
  void* seq;
  __u64 seq_num;
} KERNEL_TYPE;

struct bpf_iter__task {
  struct bpf_iter_meta* meta;
  struct task_struct* task;
} KERNEL_TYPE;

struct bpf_iter__task_file {
  struct bpf_iter_meta* meta;
  struct task_struct* task;
  __u32 fd;
  struct file* file;
} KERNEL_TYPE;

MAP(thread_orders, BPF_MAP_TYPE_ARRAY, 1, __u32, struct thread_order);
MAP(stall_orders, BPF_MAP_TYPE_ARRAY, 1, __u32, struct stall_order);
// Both give the serial number of the order that they belong to.
MAP(chosen_pids, BPF_MAP_TYPE_LRU_HASH, 8192, int, __u64);
MAP(wanted_ends, BPF_MAP_TYPE_LRU_HASH, 8192, __u64, __u64);
MAP(thread_notes, BPF_MAP_TYPE_ARRAY, 1, __u32, struct note);
// The records of runtime_records.h, which an iterator's own buffer is too small for.
struct {
  __uint(type, BPF_MAP_TYPE_RINGBUF);
  __uint(max_entries, 1024 * 1024);
} thread_runtimes SEC(".maps");

static __always_inline int is_alive_in_user_space(struct task_struct* task) {
  return task && task->mm && !(task->flags & (kKernelThread | kExiting));
}

static __always_inline void copy_stack(struct work* work, struct task_struct* task, __u64 most) {
  const __u64 sp = work->record.address = work->record.registers.sp;
  if (!may_read(work, sp, 1) || work->file) return;
  __u64 end = sp + stack_wanted(task, most);
  if (end > work->area.last) end = work->area.last + 1;
  if (sp < work->hidden_end && end > work->hidden_start) end = work->hidden_start;
  __u64 size = end - sp;
  OPAQUE(size);
  if (size <= kLastDataBytes &&
      !bpf_copy_from_user_task(work->data, (__u32)size, (void*)sp, task, 0))
    work->record.size = (__u32)size;
}

static __always_inline void look_inside(struct note* note, struct task_struct* task) {
  struct work* work = &note->work;
  const struct last_registers* call = &work->record.registers;
  read_registers(task, &work->record.registers, sizeof work->record.registers);
  const long chain = bpf_get_task_stack(task, note->head.chain, sizeof note->head.chain, 0);
  note->head.chain_bytes = chain > 0 ? (__u32)chain : 0;
  copy_stack(work, task, kLastDataBytes);
  if (is_runnable(note->head.state)) return;
  note->head.place = (__u16)place_of(task) | 1;
  struct pointee pointee = {{~0U}};
  const int points = call->system_call == __NR_futex || call->system_call == __NR_poll ||
                     call->system_call == __NR_ppoll;
  if (points && may_read(work, call->di, sizeof pointee) &&
      bpf_copy_from_user_task(&pointee, sizeof pointee, (void*)call->di, task, 0))
    pointee.words[0] = ~0U;
  describe_object(call, &pointee, (__u64)BPF_CORE_READ(task, files), &note->head.object);
}

SEC("iter.s/task")
int each_thread(struct bpf_iter__task* context) {
  const __u32 zero = 0;
  struct task_struct* task = context->task;
  const struct thread_order* order = bpf_map_lookup_elem(&thread_orders, &zero);
  struct note* note = bpf_map_lookup_elem(&thread_notes, &zero);
  if (!order || !note || !is_alive_in_user_space(task)) return 0;
  const int pid = task->tgid;
  const __u64* chosen = bpf_map_lookup_elem(&chosen_pids, &pid);
  if ((!chosen || *chosen != order->serial) != (order->everybody != 0)) return 0;

  struct wait_head* head = &note->head;
  const __u32 switches = switches_of(task);
  __builtin_memset(head, 0, sizeof *head);
  head->version = kWaitVersion;
  head->kind = kWaitThread;
  head->now_ns = bpf_ktime_get_ns();
  head->state = is_on_cpu(task) ? kStateRunning : state_of(task);
  head->dumpable = (__u8)stacks_dumpable(task);
  head->exit_futex = (__u64)BPF_CORE_READ(task, clear_child_tid);
  struct pid* ids = BPF_CORE_READ(task, thread_pid);
  head->namespace_tid = (int)kernel_word((__u64)ids + bpf_core_field_offset(ids->numbers) +
                                         BPF_CORE_READ(ids, level) * sizeof(struct upid));
  const struct sleeper* slot = slot_of(task->pid);
  if (slot && is_current_for(slot, task)) {
    head->left_ns = slot->left_ns;
    head->woken_ns = slot->woken_ns;
  }
  note->work.record.size = 0;
  if (!begin_work(&note->work, task)) return 0;
  struct reading reading = {context, &note->work, &note->runtime, task};
  note->runtime.epoch = order->serial;
  note->runtime.stack.head = (struct runtime_head){};
  if (order->runtimes) read_runtime(&reading, 1);
  if (head->state != kStateRunning) look_inside(note, task);
  // What was read does not belong together if the thread has run meanwhile.
  if (is_on_cpu(task) || switches != switches_of(task)) head->state = kStateRunning;
  if (head->state == kStateRunning) note->work.record.size = note->runtime.stack.head.size = 0;
  if (has_calls(&note->runtime.stack)) write_runtime(&reading, head->now_ns, 1);
  __u64 size = note->work.record.size;
  OPAQUE(size);
  if (size > kLastDataBytes) return 0;
  if (head->object.peer_key)
    bpf_map_update_elem(&wanted_ends, &head->object.peer_key, &order->serial, BPF_ANY);
  if (head->object.listener_key)
    bpf_map_update_elem(&wanted_ends, &head->object.listener_key, &order->serial, BPF_ANY);
  bpf_seq_write(context->meta->seq, note, (__u32)(sizeof *head + sizeof note->work.record + size));
  return 0;
}

SEC("iter/task_file")
int each_holder(struct bpf_iter__task_file* context) {
  const __u32 zero = 0;
  struct task_struct* task = context->task;
  const struct thread_order* order = bpf_map_lookup_elem(&thread_orders, &zero);
  struct wait_object object = {};
  if (!order || !task) return 0;
  const struct wait_holder holder = {describe_end((__u64)BPF_CORE_READ(context, file), &object),
                                     task->tgid, 0};
  const __u64* wanted = holder.key ? bpf_map_lookup_elem(&wanted_ends, &holder.key) : 0;
  if (wanted && *wanted == order->serial) bpf_seq_write(context->meta->seq, &holder, sizeof holder);
  return 0;
}

static __always_inline __u32 stall_kind_of(struct task_struct* task) {
  enum { kWaitsForCore = 8 };  // PF_POSTCOREDUMP
  const __u8 state = state_of(task);
  if (is_runnable(state)) return kStallRunnable;
  if (state == kStateIo) return kStallDisk;
  if (state == kStateStopped || (task->flags & kWaitsForCore)) return kStallKinds;
  struct last_registers call;
  read_registers(task, &call, sizeof call);
  // The parent of a vfork cannot be interrupted either.
  const int forks = call.system_call == __NR_vfork || call.system_call == __NR_clone ||
                    call.system_call == __NR_clone3;
  if (state == kStateUninterruptible && !forks) return kStallDisk;
  return waits_for_lock(&call) ? kStallLock : kStallSleep;
}

SEC("iter/task")
int each_stall(struct bpf_iter__task* context) {
  const __u32 zero = 0;
  struct task_struct* task = context->task;
  const struct stall_order* order = bpf_map_lookup_elem(&stall_orders, &zero);
  if (!order || !is_alive_in_user_space(task) || is_on_cpu(task)) return 0;
  __u64 kind = stall_kind_of(task);
  OPAQUE(kind);
  if (kind >= kStallKinds || order->shortest_ns[kind] == 0) return 0;
  struct stall_report report = {task->tgid, task->pid, (__u32)kind, switches_of(task), 0};
  const struct sleeper* slot = slot_of(task->pid);
  if (slot && is_current_for(slot, task))
    report.since_ns = kind == kStallRunnable ? slot->woken_ns : slot->left_ns;
  if (report.since_ns == 0 || report.since_ns + order->shortest_ns[kind] <= bpf_ktime_get_ns())
    bpf_seq_write(context->meta->seq, &report, sizeof report);
  return 0;
}
