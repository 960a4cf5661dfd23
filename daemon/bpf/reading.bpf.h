// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// What the readers of runtimes share. Each works in two ways: inside the thread, where only
// resident pages can be read, and from outside, in an iterator that may sleep. `outside` must be a
// constant, since the verifier allows each kind of program only its own helpers and maps.
#pragma once

#include "daemon/bpf/memory.bpf.h"
#include "daemon/bpf/python_layouts.bpf.h"
#include "daemon/bpf/runtime_records.h"

enum { kScratchBytes = 256, kThreadWords = 64 };

struct runtime_work {
  struct runtime_stack stack;
  union {
    struct python_frame frames[kMostPythonFrames];
    __u8 bytes[kRuntimeStackBytes];
  };

  __u64 epoch;  // The caller sets it.
  __u64 self;   // The thread's control block.
  __u64 sp;
  __u64 found;
  __u64 cursor;
  __s64 budget;
  __u64 words[kThreadWords];
  __u8 scratch[kScratchBytes + 8];

  struct python python;
  __u64 c_frame;
  __u64 last_code;
  __u64 last_id;
  __u64 last_file;
  __u64 last_file_mark;
  // The code objects of this stack that have yet to be described.
  __u64 new_count;
  __u64 new_codes[kMostPythonFrames];
  __u64 new_ids[kMostPythonFrames];
};

struct reading {
  void* context;
  struct work* work;  // It has been begun. Its data is overwritten.
  struct runtime_work* own;
  struct task_struct* task;
};

// The program that includes this says where records go. Zero on success.
static __always_inline long write_runtime_record(struct reading* reading, void* record, __u64 size,
                                                 const int outside);

#define BOTH_WAYS(step)                                              \
  static long step##_inside(__u32 index, struct reading* reading) {  \
    return step(index, reading, 0);                                  \
  }                                                                  \
  static long step##_outside(__u32 index, struct reading* reading) { \
    return step(index, reading, 1);                                  \
  }
#define REPEAT(step, count, reading, outside)              \
  ((outside) ? bpf_loop(count, step##_outside, reading, 0) \
             : bpf_loop(count, step##_inside, reading, 0))

static __always_inline int is_pointer(__u64 word) {
  return word >= kLowestPointer && !(word >> kUserBits) && word % 8 == 0;
}

// Linux 6.1 forgets a bound across a call, so `room` is checked last.
static __always_inline int fetch_into(struct reading* reading, void* out, const __u64 room,
                                      __u64 size, __u64 address, const int outside) {
  if (outside && !may_read(reading->work, address, size)) return 0;
  if (!__builtin_constant_p(size)) OPAQUE(size);
  if (size > room) return 0;
  return outside ? !bpf_copy_from_user_task(out, (__u32)size, (void*)address, reading->task, 0)
                 : !bpf_probe_read_user(out, (__u32)size, (void*)address);
}

static __always_inline int fetch(struct reading* reading, void* out, const __u64 size,
                                 __u64 address, const int outside) {
  return fetch_into(reading, out, size, size, address, outside);
}

// For bytes that go into a record.
static __always_inline int fetch_dumped(struct reading* reading, void* out, const __u64 room,
                                        __u64 size, __u64 address, const int outside) {
  return (outside || is_dumped(reading->work, address, size)) &&
         fetch_into(reading, out, room, size, address, outside);
}

// Zero if it cannot be read.
static __always_inline __u64 fetch_word(struct reading* reading, __u64 address, const int outside) {
  __u64 word = 0;
  return fetch(reading, &word, sizeof word, address, outside) ? word : 0;
}

static __always_inline int fetch_scratch(struct reading* reading, __u64 address, __u64 size,
                                         const int outside) {
  return fetch_into(reading, reading->own->scratch, kScratchBytes, size, address, outside);
}

static __always_inline __u64 scratch_word(const struct runtime_work* own, __u64 offset) {
  return *(const __u64*)(own->scratch + offset % kScratchBytes);
}

static __always_inline __u64 epoch_of(const struct runtime_epochs* epochs, __u64 written) {
  return mix(epochs->generation, written / epochs->bytes + 1);
}
