// SPDX-License-Identifier: GPL-2.0
// The processor as its driver sees it: CPUID leaves 0x14 and 0x15, and the RTIT registers. An
// access that would raise #GP on hardware gives a warning, which fails the test.
#include <linux/module.h>
#include <linux/percpu.h>

#include "model.h"

// Bitmaps of the values that a Skylake takes in each field of IA32_RTIT_CTL.
#define MTC_PERIODS 0x249
#define CYCLE_THRESHOLDS 0x3fff
#define PSB_PERIODS 0x3f

#define BYTE_COUNT_SHIFT 32
#define BYTE_COUNT_MAX 0x1ffff

static bool timing = true;
module_param(timing, bool, 0444);
MODULE_PARM_DESC(timing, "be a Skylake, and not a Broadwell with no MTC and one ToPA entry");

struct cpuinfo_x86 pt_cpu_data;
static DEFINE_PER_CPU(struct pt_stream, streams);

void pt_registers_init(void) {
  pt_cpu_data = boot_cpu_data;
  pt_cpu_data.x86_model = timing ? 0x5e : 0x3d;
  pt_cpu_data.cpuid_level = timing ? 0x16 : 0x14;
}

// Address filters are not modelled, so none is offered.
void pt_cpuid(u32 leaf, u32 subleaf, u32* eax, u32* ebx, u32* ecx, u32* edx) {
  enum { CR3_FILTER = 1, PSB_AND_CYC = 2, MTC = 8 };
  enum { TOPA = 1, MANY_ENTRIES = 2, SINGLE_RANGE = 4 };

  *eax = *ebx = *ecx = *edx = 0;
  if (leaf == 0x15) {
    *eax = 2;
    *ebx = 2 * PT_TSC_PER_CTC;
  } else if (subleaf == 0) {
    *eax = timing;
    *ebx = CR3_FILTER | (timing ? PSB_AND_CYC | MTC : 0);
    *ecx = TOPA | (timing ? MANY_ENTRIES | SINGLE_RANGE : 0);
  } else if (timing) {
    *eax = MTC_PERIODS << 16;
    *ebx = PSB_PERIODS << 16 | CYCLE_THRESHOLDS;
  }
}

u64 pt_read_msr(u32 msr) {
  const struct pt_stream* s = raw_cpu_ptr(&streams);

  switch (msr) {
    case MSR_PLATFORM_INFO:
      return pt_nonturbo_ratio() << 8;
    case MSR_IA32_RTIT_CTL:
      return s->config;
    case MSR_IA32_RTIT_STATUS:
      return (s->out.stopped ? RTIT_STATUS_STOPPED : 0) |
             min_t(u64, s->bytes_since_psb, BYTE_COUNT_MAX) << BYTE_COUNT_SHIFT;
    case MSR_IA32_RTIT_OUTPUT_BASE:
      return s->out.base;
    case MSR_IA32_RTIT_OUTPUT_MASK:
      return (u64)s->out.offset << 32 | s->out.mask_or_entry;
  }
  WARN(1, "read of MSR %#x", msr);
  return 0;
}

static void write_control(struct pt_stream* s, u64 value) {
  const bool was_on = s->config & RTIT_CTL_TRACEEN;
  const bool on = value & RTIT_CTL_TRACEEN;

  if (WARN_ON(was_on && on && value != s->config)) return;
  if (was_on && !on) {
    pt_stepper_leave(s);
    pt_stream_stop(s);
  }
  s->config = value;
  if (on && !was_on) {
    s->out.topa = value & RTIT_CTL_TOPA;
    pt_output_start(&s->out);
    pt_stream_start(s);
  }
}

void pt_write_msr(u32 msr, u64 value) {
  struct pt_stream* s = this_cpu_ptr(&streams);

  if (msr == MSR_IA32_RTIT_CTL) return write_control(s, value);
  if (WARN(s->config & RTIT_CTL_TRACEEN, "write of MSR %#x while tracing", msr)) return;
  switch (msr) {
    case MSR_IA32_RTIT_STATUS:
      s->out.stopped = value & RTIT_STATUS_STOPPED;
      s->bytes_since_psb = value >> BYTE_COUNT_SHIFT & BYTE_COUNT_MAX;
      break;
    case MSR_IA32_RTIT_OUTPUT_BASE:
      s->out.base = value;
      break;
    case MSR_IA32_RTIT_OUTPUT_MASK:
      s->out.mask_or_entry = value;
      s->out.offset = value >> 32;
      break;
    default:
      WARN(1, "write of MSR %#x", msr);
  }
}

struct pt_stream* pt_user_stream(void) {
  const u64 needed = RTIT_CTL_TRACEEN | RTIT_CTL_USR | RTIT_CTL_BRANCH_EN;
  struct pt_stream* s = this_cpu_ptr(&streams);

  return (s->config & needed) == needed ? s : NULL;
}

void pt_poll(void) {
  struct pt_output* out = &this_cpu_ptr(&streams)->out;

  if (!out->interrupt) return;
  out->interrupt = false;
  intel_pt_interrupt();
}
