// SPDX-License-Identifier: GPL-2.0
// Stepped code writes trace a thousand times more slowly than a real core. So that rings wrap as
// fast as they do there, user code that is not stepped can be made to write packets that say
// nothing.
#include <linux/hrtimer.h>
#include <linux/module.h>
#include <linux/smp.h>

#include <asm/irq_regs.h>

#include "model.h"

static unsigned int rate;
static bool ready;
static DEFINE_PER_CPU(struct hrtimer, timers);

// A tick that comes late makes up for nothing: the emulated CPU stood still meanwhile.
static enum hrtimer_restart tick(struct hrtimer* timer) {
  struct pt_regs* regs = get_irq_regs();
  struct pt_stream* s = pt_user_stream();

  if (s && !s->in_user && regs && user_mode(regs)) {
    pt_stream_fill(s, READ_ONCE(rate) * 1000ul);
    pt_poll();
  }
  hrtimer_forward_now(timer, ms_to_ktime(1));
  return READ_ONCE(rate) ? HRTIMER_RESTART : HRTIMER_NORESTART;
}

static void start_timer(void* unused) {
  hrtimer_start(this_cpu_ptr(&timers), ms_to_ktime(1), HRTIMER_MODE_REL_PINNED_HARD);
}

static int set_rate(const char* text, const struct kernel_param* parameter) {
  const int error = param_set_uint(text, parameter);

  if (!error && rate && ready) on_each_cpu(start_timer, NULL, true);
  return error;
}

static const struct kernel_param_ops rate_ops = {.set = set_rate, .get = param_get_uint};
module_param_cb(rate, &rate_ops, &rate, 0644);
MODULE_PARM_DESC(rate, "MB/s of trace from user code that is not stepped; a Skylake writes 160");

void pt_busy_init(void) {
  int cpu;

  for_each_possible_cpu(cpu) {
    hrtimer_init(per_cpu_ptr(&timers, cpu), CLOCK_MONOTONIC, HRTIMER_MODE_REL_PINNED_HARD);
    per_cpu(timers, cpu).function = tick;
  }
  ready = true;
  if (rate) on_each_cpu(start_timer, NULL, true);
}

void pt_busy_exit(void) {
  int cpu;

  for_each_possible_cpu(cpu) hrtimer_cancel(per_cpu_ptr(&timers, cpu));
}
