// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Records every switch and waking, and the stacks on both sides of long waits: see wait_records.h.
#include "daemon/bpf/threads.bpf.h"

enum { kWaitStackBytes = 8192 };
static const __u64 kSecond = 1000000000;

// An interrupt borrows whichever thread is running, which has nothing to do with what it wakes.
struct cpu {
  __u8 in_interrupt;
  __u8 in_timer;
  __u8 softirq;  // Its number and one.
  // The running thread has sent a packet to this machine, which it then delivers itself.
  __u8 sent_packet;
  __u8 passed_packet_on;
  __u64 written;  // Into its ring of waits.
  struct turn_batch batch;
};

RINGS(turn_rings);
RINGS(wait_rings);
MAP(settings, BPF_MAP_TYPE_ARRAY, 1, __u32, struct wait_settings);
MAP(cpus, BPF_MAP_TYPE_PERCPU_ARRAY, 1, __u32, struct cpu);
// One for the waker, which may interrupt the other.
MAP(notes, BPF_MAP_TYPE_PERCPU_ARRAY, 2, __u32, struct note);
MAP(paid_until, BPF_MAP_TYPE_LRU_HASH, 16384, __u64, __u64);

static __always_inline long write_to_ring(void* context, void* record, __u64 size) {
  struct cpu* cpu = entry_of(&cpus, 0);
  if (cpu) cpu->written += size + kSampleBytes;
  return bpf_perf_event_output(context, &wait_rings, BPF_F_CURRENT_CPU, record, size);
}

static __always_inline long write_runtime_record(struct reading* reading, void* record, __u64 size,
                                                 const int outside) {
  return outside ? bpf_ringbuf_output(&thread_runtimes, record, size, BPF_RB_NO_WAKEUP)
                 : write_to_ring(reading->context, record, size);
}

static __always_inline void write_batch(void* context, struct turn_batch* batch) {
  __u64 count = batch->count;
  OPAQUE(count);
  if (count > kTurnsInBatch) return;
  batch->version = kWaitVersion;
  batch->written_ns = bpf_ktime_get_ns();
  bpf_perf_event_output(context, &turn_rings, BPF_F_CURRENT_CPU, batch,
                        __builtin_offsetof(struct turn_batch, turns) + count * sizeof(struct turn));
}

// Interrupts are off. A batch is brief, so that the clocks cannot drift apart within it.
static __always_inline void add_turn(void* context, struct turn_batch* batch, __u64 now,
                                     struct turn turn) {
  if (batch->count >= kTurnsInBatch || now - batch->start_ns > kSecond) {
    batch->closed = 1;
    if (batch->count != 0) write_batch(context, batch);
    batch->closed = 0;
    batch->count = 0;
    batch->start_ns = now;
  }
  __u64 count = batch->count;
  OPAQUE(count);
  if (count >= kTurnsInBatch) return;
  turn.after_ns = (__u32)(now - batch->start_ns);
  batch->turns[count] = turn;
  batch->count = (__u32)count + 1;
}

SEC("tp_btf/sched_switch")
int at_switch(__u64* context) {
  const struct wait_settings* wanted = entry_of(&settings, 0);
  struct cpu* cpu = entry_of(&cpus, 0);
  struct task_struct* leaving = (struct task_struct*)context[1];
  struct task_struct* coming = (struct task_struct*)context[2];
  struct sleeper* slot = slot_of(leaving->pid);
  if (!wanted || !cpu || !slot || wanted->paused) return 0;
  cpu->in_interrupt = cpu->in_timer = cpu->softirq = cpu->sent_packet = 0;
  const __u64 now = bpf_ktime_get_ns();
  __u8 state = kStateRunnable;
  if (leaving->pid != 0) {
    state = context[0] & 1 ? runnable_state(leaving) : state_of(leaving);
    *slot = (struct sleeper){.tid = leaving->pid,
                             .switches = switches_of(leaving),
                             .left_ns = now,
                             .woken_ns = is_runnable(state) ? now : 0,
                             .state = state};
  }
  if (wanted->turns)
    add_turn(context, &cpu->batch, now,
             (struct turn){0, 0, state, 0, leaving->tgid, leaving->pid, coming->tgid, coming->pid});
  return 0;
}

static __always_inline __u8 cause_of(const struct cpu* cpu, struct task_struct* sleeper) {
  enum { kTimers = 2, kReceiving = 4, kBlock = 5, kPreciseTimers = 9 };
  if (sleeper->signal->flags & kGroupExit) return kByEnding;
  if (!cpu->in_interrupt && !cpu->in_timer && !cpu->softirq &&
      (__u32)bpf_get_current_pid_tgid() != 0)
    return kByThread;
  const __u8 softirq = cpu->in_interrupt ? 0 : cpu->softirq;
  if (softirq == kBlock || state_of(sleeper) == kStateIo) return kByIo;
  if (cpu->in_timer || softirq == kTimers || softirq == kPreciseTimers) return kByTimer;
  if (softirq != kReceiving) return kByInterrupt;
  return cpu->sent_packet ? kByLocalPacket : kByNetwork;
}

// Whether the budget has anything left, and whether it was whole.
static __always_inline int has_room(__u64 key, __u64 now, __u64 most_owed, __u64* owed) {
  const __u64* paid = bpf_map_lookup_elem(&paid_until, &key);
  *owed = paid && *paid > now ? *paid - now : 0;
  return *owed < most_owed;
}

static __always_inline void pay(__u64 key, __u64 until) {
  bpf_map_update_elem(&paid_until, &key, &until, BPF_ANY);
}

// A ring holds about a thousand stacks, and idle pools would fill it at once. So a service has a
// budget for each order of length, apart for places that it has waited at lately, for new
// processes, and for the rest, where the wait that matters will be.
static __always_inline int deserves_stacks(struct task_struct* sleeper, __u64 place,
                                           __u64 times_shortest, __u64 now) {
  enum { kKnownPlace, kNewProcess, kNewPlace, kPlaceBurst = 4, kServiceBurst = 32 };
  const __u64 order = 1ULL + (times_shortest >= 8) + (times_shortest >= 64) +
                      (times_shortest >= 512) + (times_shortest >= 4096);
  const __u64 service = mix(service_of(sleeper), order);
  const __u64 place_key = mix(service, place);
  const __u64 place_price = 10 * kSecond;
  __u64 place_owed = 0;
  __u64 service_owed = 0;
  if (!has_room(place_key, now, kPlaceBurst * place_price, &place_owed)) return 0;
  const __u64 tier = place_owed != 0                                     ? kKnownPlace
                     : now - sleeper->group_leader->start_time < kSecond ? kNewProcess
                                                                         : kNewPlace;
  const __u64 price = tier == kKnownPlace ? 2 * kSecond : kSecond / 2;
  if (!has_room(service + tier, now, kServiceBurst * price, &service_owed)) return 0;
  pay(place_key, now + place_owed + place_price);
  pay(service + tier, now + service_owed + price);
  return 1;
}

// Of the current thread. Null if it has no user space.
static __always_inline struct note* take_stacks(void* context, __u32 index, __u8 kind) {
  struct task_struct* task = bpf_get_current_task_btf();
  struct note* note = entry_of(&notes, index);
  if (!note || (task->flags & kKernelThread)) return 0;
  __builtin_memset(&note->head, 0, sizeof note->head);
  note->head.version = kWaitVersion;
  note->head.kind = kind;
  const long chain = bpf_get_stack(context, note->head.chain, sizeof note->head.chain, 0);
  note->head.chain_bytes = chain > 0 ? (__u32)chain : 0;
  if (!begin_work(&note->work, task)) return 0;
  note->head.dumpable = (__u8)stacks_dumpable(task);
  struct call call = {context, &note->work};
  read_thread(&call, task, stack_wanted(task, kWaitStackBytes));
  return note;
}

static __attribute__((noinline)) void write_note(void* context, struct note* note) {
  const struct wait_settings* wanted = entry_of(&settings, 0);
  const struct cpu* cpu = entry_of(&cpus, 0);
  struct reading reading = {context, &note->work, &note->runtime, bpf_get_current_task_btf()};
  __u64 size = note->work.record.size;
  OPAQUE(size);
  note->head.now_ns = bpf_ktime_get_ns();
  if (size > kWaitStackBytes) return;
  write_to_ring(context, note, sizeof note->head + sizeof note->work.record + size);
  if (!wanted || !cpu || !wanted->epochs.bytes) return;
  note->runtime.epoch = epoch_of(&wanted->epochs, cpu->written);
  read_runtime(&reading, 0);
  if (has_calls(&note->runtime.stack)) write_runtime(&reading, note->head.now_ns, 0);
}

// It runs in the waker, which sched_wakeup may not.
SEC("tp_btf/sched_waking")
int at_waking(__u64* context) {
  const struct wait_settings* wanted = entry_of(&settings, 0);
  struct cpu* cpu = entry_of(&cpus, 0);
  struct task_struct* sleeper = (struct task_struct*)context[0];
  struct sleeper* slot = slot_of(sleeper->pid);
  if (!wanted || !cpu || !slot || wanted->paused) return 0;
  const __u64 now = bpf_ktime_get_ns();
  struct turn turn = {0, 1, cause_of(cpu, sleeper), 0, 0, 0, sleeper->tgid, sleeper->pid};
  turn.is_waking += runnable_state(sleeper) == kStateThrottled;
  if (turn.why == kByThread || turn.why == kByLocalPacket) {
    const __u64 waker = bpf_get_current_pid_tgid();
    turn.from_pid = (int)(waker >> 32);
    turn.from_tid = (int)waker;
  }
  if (!is_on_cpu(sleeper) && !is_current_for(slot, sleeper))
    *slot = (struct sleeper){
        .tid = sleeper->pid, .switches = switches_of(sleeper), .state = state_of(sleeper)};
  const __u64 shortest = wanted->shortest_ns;
  if (!is_on_cpu(sleeper) && slot->woken_ns == 0) {
    slot->woken_ns = now;
    if (shortest != 0 && now - slot->left_ns >= shortest && !(sleeper->flags & kKernelThread)) {
      const __u64 place = place_of(sleeper);
      turn.place = (__u16)place | 1;
      slot->cause = turn.why;
      slot->waker_pid = turn.from_pid;
      slot->waker_tid = turn.from_tid;
      slot->owes_stack =
          (__u8)deserves_stacks(sleeper, place, (now - slot->left_ns) / shortest, now);
      struct note* note =
          slot->owes_stack && turn.from_tid ? take_stacks(context, 0, kWaitWaker) : 0;
      if (note) {
        note->head.other_tid = sleeper->pid;
        note->head.woken_ns = now;
        write_note(context, note);
      }
    }
  }
  if (wanted->turns) add_turn(context, &cpu->batch, now, turn);
  return 0;
}

// A thread's memory can be read only in the thread itself, and so once it has a CPU again.
static __always_inline int report_wait(void* context) {
  const int tid = (int)bpf_get_current_pid_tgid();
  struct sleeper* slot = slot_of(tid);
  if (!slot || !slot->owes_stack || slot->tid != tid) return 0;
  slot->owes_stack = 0;
  const struct sleeper wait = *slot;
  struct task_struct* task = bpf_get_current_task_btf();
  struct note* note = take_stacks(context, 1, kWaitSleeper);
  if (!note) return 0;
  struct wait_head* head = &note->head;
  head->state = wait.state;
  head->cause = wait.cause;
  head->place = (__u16)place_of(task) | 1;
  head->other_pid = wait.waker_pid;
  head->other_tid = wait.waker_tid;
  head->left_ns = wait.left_ns;
  head->woken_ns = wait.woken_ns;
  // A mutex has another owner by now, so this is only for the descriptor of a poll.
  struct pointee pointee = {};
  if (bpf_probe_read_user(pointee.words, 4, (void*)note->work.record.registers.di))
    pointee.words[0] = ~0U;
  describe_object(&note->work.record.registers, &pointee, (__u64)BPF_CORE_READ(task, files),
                  &head->object);
  head->object.owner = 0;
  write_note(context, note);
  return 0;
}

// One of these two is loaded: the tracepoint came with Linux 6.16, and some machines forbid fexit.
SEC("raw_tp/sched_exit_tp")
int at_resuming(void* context) { return report_wait(context); }

SEC("fexit/schedule")
int after_schedule(void* context) { return report_wait(context); }

#define NOTE(name, tracepoints, statement) \
  SEC("raw_tp/" tracepoints)               \
  int name(__u64* context) {               \
    struct cpu* cpu = entry_of(&cpus, 0);  \
    (void)context;                         \
    if (cpu) (statement);                  \
    return 0;                              \
  }

static __always_inline void end_softirq(struct cpu* cpu) {
  enum { kReceiving = 4 };
  if (cpu->softirq == kReceiving) {
    cpu->sent_packet = cpu->passed_packet_on;
    cpu->passed_packet_on = 0;
  }
  cpu->softirq = 0;
}

// Loopback and veth devices hand their packets over here.
static __always_inline void note_packet(struct cpu* cpu) {
  if (cpu->in_interrupt || cpu->in_timer) return;
  if (cpu->softirq) {
    cpu->passed_packet_on = cpu->sent_packet;
  } else {
    cpu->sent_packet = 1;
  }
}

// clang-format off
NOTE(at_interrupt, "irq_handler_entry,call_function_entry,call_function_single_entry,irq_work_entry",
     cpu->in_interrupt = 1)
NOTE(after_interrupt, "irq_handler_exit,call_function_exit,call_function_single_exit,irq_work_exit",
     cpu->in_interrupt = 0)
NOTE(at_timer, "hrtimer_expire_entry", cpu->in_timer = 1)
NOTE(after_timer, "hrtimer_expire_exit", cpu->in_timer = 0)
NOTE(at_softirq, "softirq_entry", cpu->softirq = (__u8)(context[0] + 1))
NOTE(after_softirq, "softirq_exit", end_softirq(cpu))
NOTE(at_packet, "netif_rx", note_packet(cpu))
// clang-format on

// The daemon runs this on a CPU before it reads that CPU's ring.
SEC("raw_tp")
int write_open_batch(void* context) {
  struct cpu* cpu = entry_of(&cpus, 0);
  if (cpu) write_batch(context, &cpu->batch);
  return 0;
}

char kLicense[] SEC("license") = "GPL";
