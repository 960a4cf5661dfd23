// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Keeps what a dying Go or Rust program has panicked with.
#pragma once

#include "daemon/bpf/go.bpf.h"
#include "daemon/bpf/keep.bpf.h"

enum { kLongestPanic = 512 };

// A panic begins with its value's type and address, after another word before Go 1.26. By now an
// error has become a string.
static long keep_go_value(__u32 index, struct call* call) {
  const __u64 value = user_word(call->work->found + 8 + 8ULL * index);
  const __u64 size = user_word(value + 8);
  keep(call, value, 16);
  if (size < 1 << 30) keep(call, user_word(value), size < kLongestPanic ? size : kLongestPanic);
  return 0;
}

static __always_inline void keep_go_panic(struct call* call, const struct runtime_stack* stack) {
  enum { kStackBytes = 256 * 1024 };
  struct work* work = call->work;
  work->budget = kStackBytes;
  work->found = user_word(stack->thread + kGoPanic);
  keep(call, stack->thread, kGoMachine);
  keep(call, work->found, 24);
  if (work->found) bpf_loop(2, keep_go_value, call, 0);
  if (stack->sp) keep(call, stack->sp, user_word(stack->thread + 8) - stack->sp);
}

// It is a file's name, the length of that, a line and a column.
VERIFIED_ONCE int is_rust_location(__u64 address) {
  const __u64 length = is_pointer(address) ? user_word(address + 8) : 0;
  __u32 end = 0;
  return length - 4 < kPage &&
         !bpf_probe_read_user(&end, 4, (void*)(user_word(address) + length - 4)) &&
         end >> 8 == 0x73722e;  // ".rs"
}

// The hook of panics is given the message as a &dyn Any, beside a Location. The message is a &str
// or a String in a caller's frame, and the table of the trait has its size.
static long find_rust_panic(__u32 index, struct call* call) {
  struct work* work = call->work;
  const __u64 place = work->found + 8ULL * index;
  const __u64 value = user_word(place);
  if (value - place >= 4ULL * kPage || !is_pointer(value)) return 0;
  const __u64 table = user_word(place + 8);
  const __u64 size = is_pointer(table) && user_word(table + 16) == 8 ? user_word(table + 8) : 0;
  if (size != 16 && size != 24) return 0;
  __u64 location = user_word(place + 16);
  if (!is_rust_location(location)) location = user_word(place + 24);
  if (!is_rust_location(location)) location = user_word(place - 8);
  if (!is_rust_location(location)) return 0;
  // A String has its capacity before or after its address.
  const __u64 first = user_word(value);
  const __u64 text = size == 24 && user_word(value + 8) > first ? user_word(value + 8) : first;
  __u64 length = user_word(value + size - 8);
  // Calls that have returned leave such pointers too, to places that hold other things by now.
  enum { kLongestText = 1 << 24 };
  const int on_stack = text - work->found <= value - work->found;
  if (!text || on_stack || length > kLongestText || (length && !is_pointer(text & ~7ULL))) return 0;
  if (length > kLongestPanic) length = kLongestPanic;
  keep(call, location, 24);
  keep(call, text, length);
  work->record.address = text;
  work->record.count = length;
  work->record.age_ns = location;
  emit(call, kLastRustPanic, 0);
  return 1;
}

static __always_inline void keep_rust_panic(struct call* call, __u64 sp) {
  enum { kWords = 512 };
  call->work->found = sp;
  bpf_loop(kWords, find_rust_panic, call, 0);
}
