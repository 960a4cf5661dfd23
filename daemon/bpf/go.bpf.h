// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Finds the goroutine that a thread works for. C code, the garbage collector and the end of a panic
// run on the thread's own stack, and their callers are on the goroutine's.
#pragma once

#include "daemon/bpf/reading.bpf.h"

// A g begins with the bounds of its stack, and an m with its g0.
enum { kGoPanic = 32, kGoMachine = 48, kGoSavedSp = 56, kGoSavedIp = 64, kGoThreadWords = 16 };

static __always_inline long try_for_g(__u32 index, struct reading* reading, const int outside) {
  struct runtime_work* own = reading->own;
  const __u64 g = own->words[kGoThreadWords - 1 - index % kGoThreadWords];
  if (!is_pointer(g) || !fetch_scratch(reading, g, kGoMachine + 8, outside)) return 0;
  const __u64 machine = scratch_word(own, kGoMachine);
  if (scratch_word(own, 0) >= scratch_word(own, 8) || !is_pointer(machine) ||
      fetch_word(reading, fetch_word(reading, machine, outside) + kGoMachine, outside) != machine)
    return 0;
  own->found = g;
  return 1;
}
BOTH_WAYS(try_for_g)

enum go_place { kNotGo, kOnGoroutine, kOnSystemStack };

// It sets the stack's `thread` to the goroutine, if there is one.
static __always_inline enum go_place find_goroutine(struct reading* reading, const int outside) {
  enum { kCurrent = 184 };  // An m's curg, which before Go 1.25 comes a word later.
  struct runtime_work* own = reading->own;
  own->found = 0;
  if (fetch(reading, own->words, 8ULL * kGoThreadWords, own->self - 8ULL * kGoThreadWords, outside))
    REPEAT(try_for_g, kGoThreadWords, reading, outside);
  if (!own->found) return kNotGo;
  const __u64 machine = scratch_word(own, kGoMachine);
  const __u64 g0 = fetch_word(reading, machine, outside);
  __u64 current = fetch_word(reading, machine + kCurrent, outside);
  if (fetch_word(reading, current + kGoMachine, outside) != machine)
    current = fetch_word(reading, machine + kCurrent + 8, outside);
  if (current != g0 && fetch_word(reading, current + kGoMachine, outside) == machine)
    own->stack.thread = current;
  const int on_its_stack =
      own->sp - scratch_word(own, 0) < scratch_word(own, 8) - scratch_word(own, 0);
  return own->found != own->stack.thread && on_its_stack ? kOnSystemStack : kOnGoroutine;
}

static __always_inline void copy_goroutine(struct reading* reading, const int outside) {
  struct runtime_work* own = reading->own;
  if (!own->stack.thread || !fetch_scratch(reading, own->stack.thread, kGoSavedIp + 8, outside))
    return;
  const __u64 sp = scratch_word(own, kGoSavedSp);
  if (sp < scratch_word(own, 0) || sp >= scratch_word(own, 8)) return;
  __u64 size = scratch_word(own, 8) - sp;

  if (size > kRuntimeStackBytes) size = kRuntimeStackBytes;
  if (!fetch_dumped(reading, own->bytes, kRuntimeStackBytes, size, sp, outside)) return;
  own->stack.sp = sp;
  own->stack.ip = scratch_word(own, kGoSavedIp);
  own->stack.head.size = (__u32)size;
}
