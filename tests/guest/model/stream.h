// SPDX-License-Identifier: GPL-2.0
// Encodes control flow as Intel PT packets.
//
// Every call needs interrupts off, on the stream's own CPU.
#pragma once

#include <linux/types.h>

#include "output.h"

// The TSC ticks this many times for each tick of the crystal clock that MTC packets count.
#define PT_TSC_PER_CTC 150

#define PT_RETURN_STACK 64

struct pt_stream {
  struct pt_output out;

  u64 config;    // IA32_RTIT_CTL
  bool in_user;  // Between TIP.PGE and TIP.PGD: the manual's PacketEn.

  bool mode_owed;
  unsigned int bytes_since_psb;  // The manual's PacketByteCnt.
  unsigned int steps_to_lose;    // Nonzero during an overflow.

  u8 tnt;  // Pending taken/not-taken bits, below a leading 1. Zero when there are none.
  bool last_ip_known;
  u64 last_ip;
  u64 last_mtc;  // In MTC periods since TSC zero.
  u64 last_cyc;  // In core cycles since TSC zero.

  u64 returns[PT_RETURN_STACK];
  unsigned int return_top;
  unsigned int return_depth;
};

// The TSC's frequency in units of 100 MHz.
unsigned int pt_nonturbo_ratio(void);

// TraceEn is set and cleared. A start is promised a PSB only if the count of bytes is zero.
void pt_stream_start(struct pt_stream* s);
void pt_stream_stop(struct pt_stream* s);

// User code resumes at `ip`; makes a system call; is interrupted or faults before `ip`.
void pt_stream_enter(struct pt_stream* s, u64 ip);
void pt_stream_syscall(struct pt_stream* s);
void pt_stream_interrupt(struct pt_stream* s, u64 ip);

// What the last instruction did, if it was a branch.
void pt_stream_conditional(struct pt_stream* s, bool taken);
void pt_stream_indirect(struct pt_stream* s, u64 target);
void pt_stream_call(struct pt_stream* s, u64 return_address);
void pt_stream_return(struct pt_stream* s, u64 target);

// Follows every instruction. `ip` is the next one.
void pt_stream_retire(struct pt_stream* s, u64 ip);

// Drops the packets of the next `steps` instructions, or until the kernel is entered, then
// writes OVF.
void pt_stream_overflow(struct pt_stream* s, unsigned int steps);

// Outside user code: writes so many bytes that say nothing, with the PSBs that fall due.
void pt_stream_fill(struct pt_stream* s, unsigned long bytes);
