// SPDX-License-Identifier: GPL-2.0
// Follows programs that run with the trap flag set, one instruction at a time.
//
// The debug traps are hidden: they raise no signal, switch no task and leave no packet. Any other
// entry to the kernel shows in the trace as it would on hardware that traces user space only.
//
// Signal delivery clears the trap flag, so a stepped thread is also marked by EFLAGS.ID. That flag
// has no effect, survives signals, fork and clone, and is cleared by exec.
#include <linux/cpuhotplug.h>
#include <linux/kdebug.h>
#include <linux/module.h>
#include <linux/sched/task_stack.h>
#include <linux/tracepoint.h>
#include <linux/uaccess.h>
#include <linux/uprobes.h>
#include <linux/user-return-notifier.h>

#include <asm/debugreg.h>

#include "model.h"

#define SYSCALL_LENGTH 2
#define MAX_INSTRUCTION_LENGTH 15

static int overflow_after;
module_param(overflow_after, int, 0644);
MODULE_PARM_DESC(overflow_after, "overflow once, after this many more traced instructions");

static unsigned int overflow_length = 300;
module_param(overflow_length, uint, 0644);
MODULE_PARM_DESC(overflow_length, "the most instructions that an overflow loses");

struct stepper {
  struct user_return_notifier on_return;
  unsigned long ip;  // The next user instruction, while the stream is in user code.
  bool in_trap;      // The kernel was entered by our own debug trap.
};
static DEFINE_PER_CPU(struct stepper, steppers);

static bool is_prefix(u8 byte) {
  switch (byte) {
    case 0x26:
    case 0x2e:
    case 0x36:
    case 0x3e:
    case 0x40 ... 0x4f:
    case 0x64 ... 0x67:
    case 0xf0:
    case 0xf2:
    case 0xf3:
      return true;
    default:
      return false;
  }
}

// Reports the instruction at `ip`, which has just run and left `regs`. False if it is unreadable.
static bool report(struct pt_stream* s, unsigned long ip, const struct pt_regs* regs) {
  const unsigned long limit = ip + MAX_INSTRUCTION_LENGTH;
  unsigned long return_address;
  u8 opcode, next;

  do {
    if (__get_user(opcode, (u8 __user*)ip++)) return false;
  } while (is_prefix(opcode) && ip < limit);

  switch (opcode) {
    case 0x70 ... 0x7f:  // jcc rel8
    case 0xe0 ... 0xe3:  // loop, jrcxz
      pt_stream_conditional(s, regs->ip != ip + 1);
      break;
    case 0x0f:
      if (__get_user(next, (u8 __user*)ip)) return false;
      if ((next & 0xf0) == 0x80) pt_stream_conditional(s, regs->ip != ip + 5);  // jcc rel32
      break;
    case 0xe8:  // A call of the next instruction only reads the IP, and is not stacked.
      if (regs->ip != ip + 4) pt_stream_call(s, ip + 4);
      break;
    case 0xc2:
    case 0xc3:
      pt_stream_return(s, regs->ip);
      break;
    case 0xca:  // Far returns and iret.
    case 0xcb:
    case 0xcf:
      pt_stream_indirect(s, regs->ip);
      break;
    case 0xff:  // The ModRM byte selects: 2 call, 3 far call, 4 jmp, 5 far jmp.
      if (__get_user(next, (u8 __user*)ip)) return false;
      next = (next >> 3) & 7;
      if (next == 2) {
        if (__get_user(return_address, (unsigned long __user*)regs->sp)) return false;
        pt_stream_call(s, return_address);
      }
      if (next >= 2 && next <= 5) pt_stream_indirect(s, regs->ip);
      break;
  }
  return true;
}

static bool overflow_due(void) {
  const int left = READ_ONCE(overflow_after);

  return left > 0 && cmpxchg(&overflow_after, left, left - 1) == 1 && left == 1;
}

static void step(struct pt_regs* regs) {
  struct stepper* stepper = this_cpu_ptr(&steppers);
  struct pt_stream* s = pt_user_stream();

  if (regs->flags & X86_EFLAGS_TF) {
    regs->flags |= X86_EFLAGS_ID;
  } else {
    regs->flags &= ~X86_EFLAGS_ID;  // The program has switched stepping off.
  }
  if (!s || !s->in_user) return;

  pagefault_disable();
  const bool readable = report(s, stepper->ip, regs);
  pagefault_enable();
  if (!readable) pt_stream_overflow(s, 1);
  if (overflow_due()) pt_stream_overflow(s, overflow_length);

  stepper->ip = regs->ip;
  stepper->in_trap = true;
  pt_stream_retire(s, regs->ip);
  pt_poll();
}

void pt_stepper_leave(struct pt_stream* s) {
  const struct stepper* stepper = this_cpu_ptr(&steppers);

  if (!s || !s->in_user) return;
  // A system call is the only instruction that completes without a trap.
  if (!stepper->in_trap && task_pt_regs(current)->ip == stepper->ip + SYSCALL_LENGTH) {
    pt_stream_syscall(s);
  } else {
    pt_stream_interrupt(s, stepper->ip);
  }
}

// Runs last on every return to user space, after signal delivery has chosen where to resume.
static void on_user_return(struct user_return_notifier* notifier) {
  struct stepper* stepper = container_of(notifier, struct stepper, on_return);
  struct pt_regs* regs = task_pt_regs(current);
  const bool stepped = regs->flags & X86_EFLAGS_ID;
  struct pt_stream* s = pt_user_stream();

  if (!stepped || !stepper->in_trap || regs->ip != stepper->ip) pt_stepper_leave(s);
  stepper->in_trap = false;
  if (!stepped) return;

  regs->flags |= X86_EFLAGS_TF;
  // An interrupt for a full region ends the user code again.
  for (; s && !s->in_user; s = pt_user_stream()) {
    stepper->ip = regs->ip;
    pt_stream_enter(s, regs->ip);
    pt_poll();
  }
}

static int on_exception(struct notifier_block* block, unsigned long kind, void* data) {
  const struct die_args* args = data;
  struct pt_regs* regs = args->regs;

  if (!regs || !user_mode(regs)) return NOTIFY_DONE;
  // A uprobe that finds the trap flag set sends SIGTRAP. Our mark brings the flag back.
  if (kind == DIE_INT3 && regs->flags & X86_EFLAGS_ID) regs->flags &= ~X86_EFLAGS_TF;
  if (kind != DIE_DEBUG || !(*(unsigned long*)args->err & DR_STEP)) return NOTIFY_DONE;
  // Debuggers and uprobes keep their own steps.
  if (test_thread_flag(TIF_SINGLESTEP) || (current->utask && current->utask->active_uprobe)) {
    return NOTIFY_DONE;
  }
  step(regs);
  return NOTIFY_STOP;
}

static struct notifier_block exception_notifier = {.notifier_call = on_exception,
                                                   .priority = INT_MAX};

// Ends user code before the kernel writes any sideband that must come after it.
static void leave_now(void) {
  unsigned long flags;

  local_irq_save(flags);
  pt_stepper_leave(pt_user_stream());
  local_irq_restore(flags);
}

static void on_sys_enter(void* data, struct pt_regs* regs, long number) { leave_now(); }

static void on_sched_switch(void* data, bool preempt, struct task_struct* previous,
                            struct task_struct* next, unsigned int previous_state) {
  leave_now();
}

static struct probe {
  const char* name;
  void* function;
  struct tracepoint* tracepoint;  // Set while attached.
} probes[] = {{"sys_enter", on_sys_enter}, {"sched_switch", on_sched_switch}};

static void attach_probe(struct tracepoint* tracepoint, void* data) {
  struct probe* probe = data;

  if (strcmp(tracepoint->name, probe->name) != 0) return;
  if (tracepoint_probe_register(tracepoint, probe->function, NULL) == 0) {
    probe->tracepoint = tracepoint;
  }
}

static void detach_probes(void) {
  for (int i = 0; i < ARRAY_SIZE(probes); i++) {
    if (!probes[i].tracepoint) continue;
    tracepoint_probe_unregister(probes[i].tracepoint, probes[i].function, NULL);
  }
  tracepoint_synchronize_unregister();
}

static int cpu_online_hook(unsigned int cpu) {
  struct user_return_notifier* notifier = &per_cpu(steppers, cpu).on_return;

  notifier->on_user_return = on_user_return;
  preempt_disable();
  user_return_notifier_register(notifier);
  preempt_enable();
  return 0;
}

static int cpu_offline_hook(unsigned int cpu) {
  preempt_disable();
  user_return_notifier_unregister(&per_cpu(steppers, cpu).on_return);
  preempt_enable();
  return 0;
}

static int hotplug_state;

int pt_stepper_init(void) {
  for (int i = 0; i < ARRAY_SIZE(probes); i++) {
    for_each_kernel_tracepoint(attach_probe, &probes[i]);
    if (!probes[i].tracepoint) {
      detach_probes();
      return -ENODEV;
    }
  }
  hotplug_state =
      cpuhp_setup_state(CPUHP_AP_ONLINE_DYN, "pt_model:online", cpu_online_hook, cpu_offline_hook);
  if (hotplug_state < 0) {
    detach_probes();
    return hotplug_state;
  }
  register_die_notifier(&exception_notifier);
  return 0;
}

void pt_stepper_exit(void) {
  unregister_die_notifier(&exception_notifier);
  cpuhp_remove_state(hotplug_state);
  detach_probes();
}
