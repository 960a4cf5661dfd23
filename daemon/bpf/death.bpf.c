// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Saves what a process takes with it when it crashes: see last_records.h. Without a core dump it is
// gone before any daemon could look, so its own threads do the copying, each as it dies.
//
// A fault that has a handler is only noted. It is reported if the thread dies or exits while still
// in that handler.
#include "daemon/bpf/clues.bpf.h"
#include "daemon/bpf/notices.bpf.h"
#include "daemon/bpf/panics.bpf.h"
#include "daemon/bpf/runtimes.bpf.h"

enum { kIllegal = 4, kAbort = 6, kKill = 9 };
enum { kByKernel = 0x80 };
enum { kOnAlternateStack = 0x08000000, kExitGroup = 231 };
enum { kSlots = 256 };

// The latest fault of one thread. Threads share a slot by their numbers, and the latest wins.
struct slot {
  __u64 busy;
  int tid;  // Zero if it is empty.
  int passed_on;
  __u64 start_time;
  __u64 exec_id;
  __u64 time_ns;
  // If the handler was to move to an alternate stack.
  __u64 alternate_start;
  __u64 alternate_size;
  struct work work;
};

struct dying {
  __u64 start_time;
  __u64 threads;  // That have reported.
  __u64 has_arguments;
};

MAP(slots, BPF_MAP_TYPE_ARRAY, kSlots, __u32, struct slot);
// In both, one for each program that has interrupts off.
MAP(works, BPF_MAP_TYPE_PERCPU_ARRAY, 2, __u32, struct work);
MAP(runtime_works, BPF_MAP_TYPE_PERCPU_ARRAY, 2, __u32, struct runtime_work);
MAP(senders, BPF_MAP_TYPE_LRU_HASH, 4096, __u64, struct last_sender);  // By pid and signal.
MAP(dying, BPF_MAP_TYPE_LRU_HASH, 4096, int, struct dying);

static __always_inline long write_runtime_record(struct reading* reading, void* record, __u64 size,
                                                 const int outside) {
  (void)outside;
  return bpf_perf_event_output(reading->context, &last_rings, BPF_F_CURRENT_CPU, record, size);
}

// Null if another CPU has it.
static __always_inline struct slot* lock_slot(int tid) {
  const __u32 index = (__u32)tid % kSlots;
  struct slot* slot = bpf_map_lookup_elem(&slots, &index);
  return slot && __sync_val_compare_and_swap(&slot->busy, 0, 1) == 0 ? slot : 0;
}

static __always_inline void unlock(struct slot* slot) { __sync_lock_test_and_set(&slot->busy, 0); }

// Without a lock, since most threads have none.
static __always_inline int may_have_fault(int tid) {
  const __u32 index = (__u32)tid % kSlots;
  const struct slot* slot = bpf_map_lookup_elem(&slots, &index);
  return slot && slot->tid == tid;
}

static __always_inline int is_of(const struct slot* slot, struct task_struct* task, int tid) {
  return slot->tid == tid && slot->start_time == task->group_leader->start_time &&
         slot->exec_id == task->self_exec_id;
}

// The kernel puts a signal's frame below the red zone and the FPU's state, whose size depends on
// the CPU. In it, the stack pointer and the instruction pointer lie 32 bytes past a multiple of 64.
VERIFIED_ONCE int has_signal_frame(__u64 fault_sp, __u64 fault_ip, __u64 sp) {
  enum { kLargestState = 12 * 1024 };
  __u64 place = ((fault_sp - kRedZone - 512) & ~63ULL) - 288;
  for (int step = 0; step < kLargestState / 64 && place > sp; ++step, place -= 64) {
    if (user_word(place) == fault_sp) return user_word(place + 8) == fault_ip;
  }
  return 0;
}

// Nothing tells when a handler returns or jumps out. But until then the thread is on its alternate
// stack, or else below the signal's frame, with that and the faulting function's frame unchanged.
VERIFIED_ONCE int is_in_handler(const struct slot* slot) {
  enum { kSmallestFrame = 1024 };
  if (!slot) return 0;
  struct task_struct* task = bpf_get_current_task_btf();
  const struct last_record* fault = &slot->work.record;
  const __u64 sp = USER_REGISTER(task, sp);
  if (!is_of(slot, task, task->pid)) return 0;
  if (slot->alternate_size) return sp - slot->alternate_start <= slot->alternate_size;
  if (fault->registers.sp - sp - kSmallestFrame > kStackReach) return 0;
  // Some kernels report an exit only when the memory has gone. Most handlers block their signal.
  if (!task->mm || fault->registers.cs != kCode64)
    return (int)(task->blocked.sig[0] >> ((fault->signal.number - 1) & 63) & 1);
  if (fault->size >= 8 && user_word(fault->address) != *(__u64*)slot->work.data) return 0;
  return has_signal_frame(fault->registers.sp, fault->registers.ip, sp);
}

static __always_inline __u64 sender_key(int pid, __u64 signal) { return (__u64)pid << 8 | signal; }

static __always_inline void read_signal(struct last_signal* out, struct task_struct* task,
                                        struct bpf_raw_tracepoint_args* context) {
  struct signal_info info = {};
  bpf_probe_read_kernel(&info, sizeof info, (void*)context->args[1]);
  __builtin_memset(out, 0, sizeof *out);
  out->number = (int)context->args[0];
  out->code = info.code;
  if (info.code > 0) {
    out->address = info.address;
    out->system_call = info.system_call;
    out->architecture = info.architecture;
    out->page_fault = task->thread.error_code;
    return;
  }
  const __u64 key = sender_key(task->tgid, context->args[0]);
  const struct last_sender* sender = bpf_map_lookup_elem(&senders, &key);
  if (!sender) return;
  out->sender = *sender;
  bpf_map_delete_elem(&senders, &key);
}

static __always_inline void note_fault(struct bpf_raw_tracepoint_args* context,
                                       struct task_struct* task, __u64 action_flags) {
  struct slot* slot = lock_slot(task->pid);
  if (!slot) return;
  // A handler's own faults are not the first.
  if (!is_in_handler(slot) && begin_work(&slot->work, task)) {
    struct call call = {context, &slot->work};
    read_signal(&slot->work.record.signal, task, context);
    read_thread(&call, task, kLastDataBytes);
    slot->tid = task->pid;
    slot->passed_on = 0;
    slot->start_time = task->group_leader->start_time;
    slot->exec_id = task->self_exec_id;
    slot->time_ns = bpf_ktime_get_ns();
    slot->alternate_start = task->sas_ss_sp;
    const int moves = (action_flags & kOnAlternateStack) &&
                      slot->work.record.registers.sp - task->sas_ss_sp > task->sas_ss_size;
    slot->alternate_size = moves ? task->sas_ss_size : 0;
  }
  unlock(slot);
}

// Before another handler runs, which could be taken for the fault's.
static __always_inline void forget_finished_fault(struct task_struct* task) {
  struct slot* slot = may_have_fault(task->pid) ? lock_slot(task->pid) : 0;
  if (!slot) return;
  if (slot->tid == task->pid && !slot->passed_on && !is_in_handler(slot)) slot->tid = 0;
  unlock(slot);
}

// A program that crashes in a loop must not overwrite the records of others: ten times a second,
// after a burst of thirty.
static __always_inline int may_report(struct task_struct* task) {
  return try_to_pay(program_of(task), kSecond / 10, 30);
}

// Empties the slot.
static __attribute__((noinline)) void report_fault(void* context, struct slot* slot, int whole) {
  struct task_struct* task = bpf_get_current_task_btf();
  struct work* work = &slot->work;
  struct call call = {context, work};
  const int has_memory = begin_work(work, task);
  work->record.tid = slot->tid;
  work->record.age_ns = bpf_ktime_get_ns() - slot->time_ns;
  slot->tid = 0;
  if (has_memory) describe_mapping(work, &work->record.signal);
  emit(&call, kLastFault, work->record.size);
  if (has_memory && whole) keep_surroundings(&call, kStackReach);
}

static __attribute__((noinline)) void keep_last_words(struct call* call, __u64 ip, __u64 sp) {
  keep_abort_message(call, ip);
  keep_exception(call, bpf_get_current_task_btf()->thread.fsbase, sp);
}

static __attribute__((noinline)) void keep_runtime(struct call* call, struct runtime_work* own) {
  struct reading reading = {call->context, call->work, own, bpf_get_current_task_btf()};
  read_runtime(&reading, 0);
  if (own->stack.head.kind) write_runtime(&reading, kAtDeath, 0);
}

// The record has the signal, or else `runtime` has the goroutine.
static __always_inline void report_death(struct call* call, struct runtime_work* runtime,
                                         struct task_struct* task, const int by_signal) {
  struct work* work = call->work;
  struct last_record* record = &work->record;
  read_registers(task, &record->registers, sizeof record->registers);
  describe_mapping(work, &record->signal);
  const int whole = may_report(task);

  // A handler may have sent the signal to its process, and so to another thread.
  const int by_itself = record->signal.sender.pid == task->tgid;
  const int tid = by_itself ? record->signal.sender.tid : record->tid;
  int aborted = record->signal.number == kAbort;
  struct slot* slot = may_have_fault(tid) ? lock_slot(tid) : 0;
  if (slot) {
    // With no room on the stack for the handler, the kernel kills the thread where it is.
    const int undelivered = record->signal.code == kByKernel &&
                            record->registers.sp == slot->work.record.registers.sp &&
                            record->registers.ip == slot->work.record.registers.ip;
    if (is_of(slot, task, tid) &&
        ((by_itself && slot->passed_on) || undelivered || is_in_handler(slot))) {
      aborted |= slot->work.record.signal.number == kAbort;
      report_fault(call->context, slot, whole);
    }
    unlock(slot);
  }

  keep_arguments(call, task);
  if (whole) {
    const __u64 above = task->sas_ss_sp + task->sas_ss_size - record->registers.sp;
    keep_surroundings(call, above <= task->sas_ss_size ? above : kStackReach);
    if (by_signal) {
      if (aborted) keep_last_words(call, record->registers.ip, record->registers.sp);
      if (aborted || record->signal.number == kIllegal) keep_rust_panic(call, record->registers.sp);
      keep_runtime(call, runtime);
    } else {
      struct reading reading = {call->context, work, runtime, task};
      runtime->stack.head.kind = kGoStack;
      copy_goroutine(&reading, 0);
      write_runtime(&reading, kAtDeath, 0);
    }
    if (runtime->stack.head.kind == kGoStack) keep_go_panic(call, &runtime->stack);
    // The daemon has no 32-bit vdso of its own to save.
    if (record->registers.cs != kCode64)
      keep(call, (__u64)BPF_CORE_READ(task, mm, context.vdso), 2ULL * kPage);
    if (bpf_ktime_get_ns() - task->group_leader->start_time < 10 * kSecond) list_files(call);
  }
  record->count = whole ? (__u64)task->signal->nr_threads - 1 : 0;
  const struct dying entry = {task->group_leader->start_time, whole ? 0 : kLastMostThreads, 1};
  const int pid = task->tgid;
  if (task->signal->nr_threads > 1) bpf_map_update_elem(&dying, &pid, &entry, BPF_ANY);
  emit(call, kLastDeath, 0);
}

static __always_inline struct dying* find_dying(struct task_struct* task) {
  const int pid = task->tgid;
  struct dying* entry = bpf_map_lookup_elem(&dying, &pid);
  return entry && entry->start_time == task->group_leader->start_time ? entry : 0;
}

static __always_inline void report_thread(struct call* call, struct runtime_work* runtime,
                                          struct task_struct* task) {
  enum { kThreadsInFull = 128, kShortStack = 2048 };
  struct dying* entry = find_dying(task);
  if (!entry || !begin_work(call->work, task)) return;
  const __u64 number = __sync_fetch_and_add(&entry->threads, 1);
  if (number >= kLastMostThreads) return;
  if (number == 0 && !entry->has_arguments) keep_arguments(call, task);
  keep_runtime(call, runtime);
  read_thread(call, task, number < kThreadsInFull ? kLastDataBytes : kShortStack);
  emit(call, kLastThread, call->work->record.size);
}

// The other threads of a dying process come by here too, with SIGKILL.
SEC("raw_tp/signal_deliver")
int at_signal(struct bpf_raw_tracepoint_args* context) {
  struct task_struct* task = bpf_get_current_task_btf();
  const __u64 signal = context->args[0];
  struct signal_action action = {kIgnore, 0};
  bpf_probe_read_kernel(&action, sizeof action, (void*)context->args[2]);
  const __u32 index = 0;
  struct call call = {context, bpf_map_lookup_elem(&works, &index)};
  struct runtime_work* runtime = entry_of(&runtime_works, index);
  if (!call.work || !runtime) return 0;
  if (signal == kKill) {
    report_thread(&call, runtime, task);
  } else if (action.handler == kDefault) {
    if (!dumps_core(signal) || !begin_work(call.work, task)) return 0;
    read_signal(&call.work->record.signal, task, context);
    report_death(&call, runtime, task, 1);
  } else if (action.handler != kIgnore) {
    is_fault(signal) ? note_fault(context, task, action.flags) : forget_finished_fault(task);
  }
  return 0;
}

// The signal's own fields can be made up by its sender, and have no name.
SEC("raw_tp/signal_generate")
int at_sending(struct bpf_raw_tracepoint_args* context) {
  enum { kFromKernel = 1 };
  const __u64 signal = context->args[0];
  struct task_struct* target = (struct task_struct*)context->args[2];
  const __u32 index = 0;
  struct call call = {context, bpf_map_lookup_elem(&works, &index)};
  if (!call.work || (signal != kKill && !dumps_core(signal))) return 0;
  const int pid = BPF_CORE_READ(target, tgid);
  // As the OOM killer sends it. The victim's threads cannot take it before this has returned.
  if (signal == kKill && context->args[1] == kFromKernel) {
    const struct dying entry = {BPF_CORE_READ(target, group_leader, start_time), 0, 0};
    bpf_map_update_elem(&dying, &pid, &entry, BPF_ANY);
    call.work->record.pid = pid;
    call.work->record.tid = 0;
    call.work->record.birth = entry.start_time;
    call.work->record.count = (__u64)BPF_CORE_READ(target, signal, nr_threads);
    emit(&call, kLastDeath, 0);
  }
  if (signal == kKill || !is_sent_by_process(context)) return 0;
  struct task_struct* task = bpf_get_current_task_btf();
  const struct last_sender sender = current_sender();
  const __u64 key = sender_key(pid, signal);
  bpf_map_update_elem(&senders, &key, &sender, BPF_ANY);

  // The signal may arrive only when the handler has returned.
  struct slot* slot = pid == task->tgid && may_have_fault(task->pid) ? lock_slot(task->pid) : 0;
  if (!slot) return 0;
  if (slot->tid == task->pid) slot->passed_on = is_in_handler(slot);
  unlock(slot);
  return 0;
}

// The OOM killer wakes its victim's threads before any tracepoint has said why.
static __always_inline int is_killed_by_the_kernel(struct task_struct* sleeper,
                                                   struct task_struct* waker) {
  enum { kMostThreads = 256, kKillCall = 62, kThreadKillCall = 234, kPidfdSignalCall = 424 };
  const __u64 call = USER_REGISTER(waker, system_call);
  return sleeper->signal->group_exit_code == kKill && sleeper->signal->nr_threads <= kMostThreads &&
         call != kKillCall && call != kThreadKillCall && call != kPidfdSignalCall;
}

// Go ends a panic or a fatal error by exiting with status 2 from a thread's own stack, and os.Exit
// does so from a goroutine's. Before Linux 6.16 the tracepoint of exits comes when the memory has
// gone. But Go always has sleeping threads, which the exit wakes to die.
static __always_inline void report_go_failure(struct call* call, struct task_struct* task) {
  enum { kStatus = 2 };
  struct reading reading = {call->context, call->work, entry_of(&runtime_works, 1), task};
  if (task->signal->group_exit_code != kStatus << 8 || (task->flags & kExiting) ||
      USER_REGISTER(task, system_call) != kExitGroup || !reading.own || find_dying(task) ||
      !begin_work(call->work, task) || !begin_reading(&reading) ||
      find_goroutine(&reading, 0) != kOnSystemStack)
    return;
  struct crash_report report = {.exited = 1, .exit_status = kStatus};
  const struct slot* slot = entry_of(&slots, (__u32)task->pid % kSlots);
  if (slot && is_in_handler(slot)) {
    report.signal = slot->work.record.signal.number;
    report.code = slot->work.record.signal.code;
  }
  __builtin_memset(&call->work->record.signal, 0, sizeof call->work->record.signal);
  report_death(call, reading.own, task, 0);
  send_notice(call->context, &report);
}

// A thread's kernel stack can be had only until it is woken to die.
SEC("tp_btf/sched_waking")
int at_waking(__u64* context) {
  enum { kMostFrames = 48, kOnItsWayOut = 0x404 };  // PF_SIGNALED and PF_EXITING.
  struct task_struct* sleeper = (struct task_struct*)context[0];
  if (!(sleeper->signal->flags & kGroupExit) || (sleeper->flags & kOnItsWayOut)) return 0;
  struct task_struct* task = bpf_get_current_task_btf();
  const __u32 index = 1;
  struct call call = {context, bpf_map_lookup_elem(&works, &index)};
  if (!call.work) return 0;
  if (sleeper->tgid == task->tgid) report_go_failure(&call, task);
  const struct dying* entry = sleeper->tgid == task->tgid ? find_dying(task) : 0;
  if (entry ? entry->threads >= kLastMostThreads : !is_killed_by_the_kernel(sleeper, task))
    return 0;
  const long size = bpf_get_task_stack(sleeper, call.work->data, 8 * kMostFrames, 0);
  call.work->record.pid = sleeper->tgid;
  call.work->record.tid = sleeper->pid;
  call.work->record.birth = sleeper->group_leader->start_time;
  if (size > 0) emit(&call, kLastSleep, (__u64)size);
  return 0;
}

static long find_changed_caller(__u32 index, struct call* call) {
  struct work* work = call->work;
  __u64 offset = 8ULL * index;
  OPAQUE(offset);
  if (offset > kLastDataBytes - 8 || offset + 8 > work->record.size) return 1;
  const __u64 old = *(__u64*)(work->data + offset);
  if (old == user_word(work->record.address + offset)) return 0;
  work->found = look_up(work, old) && (work->flags & kExecutable);
  return (long)work->found != 0;
}

// No unwinder has a say before an exit counts as a crash, so this looks closer: a thread that has
// jumped out of its handler has since made other calls.
static __always_inline int has_gone_on(struct call* call, struct task_struct* task) {
  call->work->found = 0;
  if (begin_work(call->work, task)) bpf_loop(kLastDataBytes / 8, find_changed_caller, call, 0);
  return call->work->found != 0;
}

SEC("raw_tp/sched_process_exit")
int at_exit(void* context) {
  enum { kExitGroup32 = 252 };
  struct task_struct* task = bpf_get_current_task_btf();
  struct slot* slot = may_have_fault(task->pid) ? lock_slot(task->pid) : 0;
  if (!slot) return 0;
  const struct last_record* fault = &slot->work.record;
  const __u64 system_call = USER_REGISTER(task, system_call);
  const __u64 exit_group = fault->registers.cs == kCode64 ? kExitGroup : kExitGroup32;
  struct call call = {context, &slot->work};
  if (system_call == exit_group && is_in_handler(slot) && !has_gone_on(&call, task)) {
    struct crash_report report = {.signal = fault->signal.number,
                                  .code = fault->signal.code,
                                  .exited = 1,
                                  .exit_status = (__u32)task->exit_code >> 8 & 255};
    const int whole = task->mm && may_report(task);
    report_fault(context, slot, whole);
    if (whole && report.signal == kAbort)
      keep_last_words(&call, fault->registers.ip, fault->registers.sp);
    if (task->mm) keep_arguments(&call, task);
    send_notice(context, &report);
  }
  if (slot->tid == task->pid) slot->tid = 0;
  unlock(slot);
  return 0;
}

char kLicense[] SEC("license") = "GPL";
