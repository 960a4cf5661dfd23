// SPDX-License-Identifier: GPL-2.0
// Packet formats are those of the Intel SDM, volume 3, "Intel Processor Trace".
#include "stream.h"

#include <asm/msr.h>
#include <asm/tsc.h>
#include <linux/math64.h>
#include <linux/minmax.h>

enum {
  PAD = 0x00,
  TIP_PGD = 0x01,
  TIP = 0x0d,
  TIP_PGE = 0x11,
  TSC = 0x19,
  FUP = 0x1d,
  MTC = 0x59,
  // Two bytes, low one first.
  CBR = 0x0302,
  MODE_EXEC_64 = 0x0199,
  PSBEND = 0x2302,
  TMA = 0x7302,
  PSB = 0x8202,
  OVF = 0xf302,
};

// A stepped instruction lasts several MTC periods, so most MTCs are dropped. A decoder can bridge
// up to 255 missing ones. A silence longer than MTC_SLEEP is shown as a sleep state.
#define MTC_STRIDE 200
#define MTC_SLEEP (32 * MTC_STRIDE)

unsigned int pt_nonturbo_ratio(void) { return clamp(tsc_khz / 100000, 1u, 200u); }

// Above the TSC's ratio, so that a decoder cannot mistake cycles for TSC ticks.
static unsigned int core_ratio(void) { return pt_nonturbo_ratio() + 4; }

static u64 cycles_at(u64 tsc) { return mul_u64_u32_div(tsc, core_ratio(), pt_nonturbo_ratio()); }

static unsigned int config_field(const struct pt_stream* s, int offset) {
  return (s->config >> offset) & 0xf;
}

static u64 mtc_period(const struct pt_stream* s) {
  return (u64)PT_TSC_PER_CTC << config_field(s, RTIT_CTL_MTC_RANGE_OFFSET);
}

static void put(struct pt_stream* s, u64 value, int bytes) {
  pt_output_write(&s->out, &value, bytes);
  s->bytes_since_psb += bytes;
}

static void put_ip(struct pt_stream* s, u8 opcode, u64 ip) {
  const u64 changed = s->last_ip_known ? ip ^ s->last_ip : ~0ull;
  const int words = changed >> 32 ? 3 : changed >> 16 ? 2 : 1;

  put(s, opcode | words << 5, 1);
  put(s, ip, 2 * words);
  s->last_ip = ip;
  s->last_ip_known = true;
}

static void put_cyc(struct pt_stream* s, u64 tsc) {
  if (!(s->config & RTIT_CTL_CYCLEACC)) return;

  const unsigned int threshold = config_field(s, RTIT_CTL_CYC_THRESH_OFFSET);
  const s64 elapsed = cycles_at(tsc) - s->last_cyc;
  if (elapsed < (threshold ? 1 << (threshold - 1) : 1)) return;

  s->last_cyc += elapsed;
  u64 rest = elapsed >> 5;
  put(s, (elapsed & 0x1f) << 3 | (rest ? 4 : 0) | 3, 1);
  for (; rest; rest >>= 7) put(s, (rest & 0x7f) << 1 | (rest >> 7 ? 1 : 0), 1);
}

static void put_cbr(struct pt_stream* s) {
  put(s, CBR, 2);
  put(s, core_ratio(), 2);
}

// States the time in full, as the hardware does in PSB+, when enabled and on waking.
static void put_full_time(struct pt_stream* s, u64 tsc) {
  if (s->config & RTIT_CTL_TSC_EN) {
    put(s, TSC, 1);
    put(s, tsc, 7);
    if (s->config & RTIT_CTL_MTC_EN) {
      put(s, TMA, 2);
      put(s, tsc / PT_TSC_PER_CTC, 2);
      put(s, 0, 1);
      put(s, tsc % PT_TSC_PER_CTC, 2);
    }
  }
  put_cbr(s);
  s->last_mtc = tsc / mtc_period(s);
  s->last_cyc = cycles_at(tsc);
}

// Brings the decoder's clock up to now, and returns now.
static u64 put_time(struct pt_stream* s) {
  const u64 tsc = rdtsc_ordered();

  if (s->config & RTIT_CTL_MTC_EN) {
    const u64 mtc = tsc / mtc_period(s);
    if (mtc - s->last_mtc > MTC_SLEEP) put_full_time(s, tsc);
    while (s->last_mtc < mtc) {
      s->last_mtc = min(mtc, s->last_mtc + MTC_STRIDE);
      put_cyc(s, s->last_mtc * mtc_period(s));
      put(s, MTC, 1);
      put(s, s->last_mtc, 1);
    }
  }
  put_cyc(s, tsc);
  return tsc;
}

// Writes whatever must precede the next packet, and returns now.
static u64 flush(struct pt_stream* s) {
  const u64 tsc = put_time(s);

  if (s->tnt) put(s, s->tnt << 1, 1);
  s->tnt = 0;
  return tsc;
}

static unsigned int psb_period(const struct pt_stream* s) {
  return 2048u << config_field(s, RTIT_CTL_PSB_FREQ_OFFSET);
}

static bool psb_due(const struct pt_stream* s) { return s->bytes_since_psb >= psb_period(s); }

// `ip` matters in user code only.
static void put_psb(struct pt_stream* s, u64 tsc, u64 ip) {
  s->bytes_since_psb = 0;
  s->return_depth = 0;
  s->last_ip = 0;
  s->last_ip_known = true;
  s->mode_owed = !s->in_user;

  for (int i = 0; i < 8; i++) put(s, PSB, 2);
  put_full_time(s, tsc);
  if (s->in_user) {
    put(s, MODE_EXEC_64, 2);
    put_ip(s, FUP, ip);
  }
  put(s, PSBEND, 2);
}

static void put_ovf(struct pt_stream* s) {
  s->steps_to_lose = 0;
  s->return_depth = 0;
  s->last_ip_known = false;
  put(s, OVF, 2);
  put_full_time(s, rdtsc_ordered());
}

void pt_stream_start(struct pt_stream* s) {
  s->mode_owed = true;
  s->last_ip_known = false;
  s->return_depth = 0;
  if (s->bytes_since_psb == 0 || psb_due(s)) {
    put_psb(s, rdtsc_ordered(), 0);
  } else {
    put_full_time(s, rdtsc_ordered());
  }
}

void pt_stream_stop(struct pt_stream* s) {
  while (s->out.offset % 16) put(s, PAD, 1);
}

void pt_stream_enter(struct pt_stream* s, u64 ip) {
  const u64 tsc = flush(s);

  if (psb_due(s)) {
    put_psb(s, tsc, 0);
  } else if (!(s->config & RTIT_CTL_MTC_EN)) {
    put_full_time(s, tsc);
  }
  if (s->mode_owed) put(s, MODE_EXEC_64, 2);
  s->mode_owed = false;
  put_ip(s, TIP_PGE, ip);
  s->in_user = true;
}

static void leave(struct pt_stream* s, const u64* interrupted_ip) {
  s->in_user = false;
  if (s->steps_to_lose) {
    put_ovf(s);
    s->mode_owed = true;
    return;
  }
  flush(s);
  if (interrupted_ip) put_ip(s, FUP, *interrupted_ip);
  put(s, TIP_PGD, 1);
}

void pt_stream_syscall(struct pt_stream* s) { leave(s, NULL); }

void pt_stream_interrupt(struct pt_stream* s, u64 ip) { leave(s, &ip); }

void pt_stream_conditional(struct pt_stream* s, bool taken) {
  if (s->steps_to_lose) return;
  s->tnt = (s->tnt ?: 1) << 1 | taken;
  if (s->tnt & 0x40 || s->config & RTIT_CTL_CYCLEACC) flush(s);
}

void pt_stream_indirect(struct pt_stream* s, u64 target) {
  if (s->steps_to_lose) return;
  flush(s);
  put_ip(s, TIP, target);
}

void pt_stream_call(struct pt_stream* s, u64 return_address) {
  s->returns[++s->return_top % PT_RETURN_STACK] = return_address;
  if (s->return_depth < PT_RETURN_STACK) s->return_depth++;
}

// The stack belongs to the CPU, so it outlives system calls and switches between threads.
void pt_stream_return(struct pt_stream* s, u64 target) {
  if (!(s->config & RTIT_CTL_DISRETC) && s->return_depth &&
      s->returns[s->return_top % PT_RETURN_STACK] == target) {
    s->return_top--;
    s->return_depth--;
    pt_stream_conditional(s, true);
    return;
  }
  // Decoders differ on whether an uncompressed return pops, so rely on no older entry.
  s->return_depth = 0;
  pt_stream_indirect(s, target);
}

void pt_stream_retire(struct pt_stream* s, u64 ip) {
  if (s->steps_to_lose) {
    if (--s->steps_to_lose) return;
    put_ovf(s);
    put_ip(s, FUP, ip);
  } else if (psb_due(s)) {
    put_psb(s, flush(s), ip);
  }
}

void pt_stream_overflow(struct pt_stream* s, unsigned int steps) {
  if (!s->steps_to_lose) flush(s);
  s->steps_to_lose = max(steps, 1u);
}

// A CBR packet repeats the core's speed. Padding would do too, but a ring of zeros looks unused.
void pt_stream_fill(struct pt_stream* s, unsigned long bytes) {
  static u32 filler[1024];

  if (!filler[ARRAY_SIZE(filler) - 1]) {
    for (int i = 0; i < ARRAY_SIZE(filler); i++) filler[i] = CBR | core_ratio() << 16;
  }
  for (unsigned long done = 0; done < bytes; done += sizeof(filler)) {
    if (psb_due(s)) put_psb(s, flush(s), 0);
    pt_output_write(&s->out, filler, sizeof(filler));
    s->bytes_since_psb += sizeof(filler);
  }
}
