// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// What is worth keeping of a dying process's memory, and how to find it without symbols.
#pragma once

#include "daemon/bpf/keep.bpf.h"

enum { kRedZone = 128, kStackReach = 2 << 20 };

static __always_inline void keep_arguments(struct call* call, struct task_struct* task) {
  struct mm_struct* mm = task->mm;
  __u64 size = mm->arg_end - mm->arg_start;
  OPAQUE(size);
  if (size > kPage) size = kPage;
  if (!bpf_probe_read_user(call->work->data, (__u32)size, (void*)mm->arg_start))
    emit(call, kLastArguments, size);
}

static long list_file(__u32 index, struct call* call) {
  (void)index;
  struct work* work = call->work;
  __u64 used = work->found;
  OPAQUE(used);
  if (used > kLastDataBytes - sizeof(struct last_file) || !look_up(work, work->cursor)) return 1;
  if (work->file && (work->flags & kExecutable)) {
    struct file* file = (struct file*)work->file;
    struct inode* inode = BPF_CORE_READ(file, f_inode);
    struct last_file* entry = (struct last_file*)(work->data + used);
    entry->start = work->area.first;
    entry->inode = BPF_CORE_READ(inode, i_ino);
    entry->device = BPF_CORE_READ(inode, i_sb, s_dev);
    entry->generation = BPF_CORE_READ(inode, i_generation);
    work->found += sizeof *entry;
  }
  work->cursor = work->area.last + 1;
  return work->cursor == 0;
}

// A container may end with its process, before the daemon has found its code.
static __always_inline void list_files(struct call* call) {
  enum { kMostAreas = 512 };
  call->work->cursor = kPage;
  call->work->found = 0;
  bpf_loop(kMostAreas, list_file, call, 0);
  emit(call, kLastFiles, call->work->found);
}

enum { kPointerRegisters = 15, kFrameWords = 96 };

// What a register points to, or one of the words at the top of the stack.
static long keep_object(__u32 index, struct call* call) {
  enum { kBefore = 64, kSize = 256, kNearStack = 256 * 1024 };
  const __u64 sp = call->work->record.registers.sp;
  __u64 number = index;
  OPAQUE(number);
  const __u64 word = number - kPointerRegisters;
  const __u64 pointer = number < kPointerRegisters ? ((__u64*)&call->work->record.registers)[number]
                        : call->work->record.registers.cs == kCode64
                            ? user_word(sp - kRedZone + 8 * word)
                            : (__u32)user_word(sp + 4 * word);
  if (index < kPointerRegisters || pointer - sp > kNearStack) keep(call, pointer - kBefore, kSize);
  return 0;
}

// For the registers in the record. Code is kept only if it is in no file.
static __attribute__((noinline)) void keep_surroundings(struct call* call, __u64 stack_size) {
  enum { kStackBytes = 256 * 1024, kOtherBytes = 16 * 1024, kCodeBytes = 1024 };
  struct work* work = call->work;
  work->budget = kOtherBytes;
  keep(call, work->record.registers.ip, kCodeBytes);
  keep(call, work->record.signal.address - kRedZone, 2ULL * kRedZone);
  keep(call, work->record.registers.sp - kRedZone, kRedZone);
  bpf_loop(kPointerRegisters + kFrameWords, keep_object, call, 0);
  work->budget = kStackBytes;
  keep(call, work->record.registers.sp, stack_size);
  work->budget = kOtherBytes;
}

// The next word that could be a pointer, or else zero. Pages that are not resident are skipped.
static __always_inline __u64 next_pointer(struct work* work, __u64 alignment) {
  __u64 word = 0;
  if (bpf_probe_read_user(&word, sizeof word, (void*)work->cursor)) work->cursor |= kPage - 8;
  work->cursor += 8;
  return word < kLowestPointer || word >> kUserBits || word % alignment ? 0 : word;
}

// glibc puts it in pages of their own, after their size.
static long find_abort_message(__u32 index, struct call* call) {
  (void)index;
  struct work* work = call->work;
  const __u64 pointer = next_pointer(work, kPage);
  const __u64 start = pointer ? user_word(pointer) : 0;
  const __u32 size = (__u32)start;
  const __u64 text = start >> 32;
  if (size && size % kPage == 0 && size <= 4 * kPage && (text & 0xe0) && (text & 0xe000))
    work->found = pointer;
  return work->found || work->cursor >= work->end;
}

static long find_library_data(__u32 index, struct call* call) {
  (void)index;
  struct work* work = call->work;
  if (!look_up(work, work->cursor) || (work->flags & kWritable)) return 1;
  work->cursor = work->area.last + 1;
  return 0;
}

// The thread is inside the C library, whose data follows its code and points to the message.
static __always_inline void keep_abort_message(struct call* call, __u64 ip) {
  enum { kMostAreas = 8, kMostWords = 8192, kReach = 1 << 20, kLongest = 1024 };
  struct work* work = call->work;
  work->cursor = ip;
  work->found = 0;
  bpf_loop(kMostAreas, find_library_data, call, 0);
  if (!(work->flags & kWritable) || !look_up(work, work->area.last + 1)) return;
  work->end = work->flags & kWritable ? work->area.last : work->area.first;
  if (work->end > work->cursor + kReach) work->end = work->cursor + kReach;
  bpf_loop(kMostWords, find_abort_message, call, 0);
  if (!work->found) return;
  keep(call, work->found, kLongest);
  work->record.address = work->found;
  emit(call, kLastAbortMessage, 0);
}

// The thrown object, if this is the _Unwind_Exception of one that has not been freed.
VERIFIED_ONCE __u64 thrown_object(__u64 header) {
  const __u64 kGnu = 0x474e5543432b2b;    // "GNUCC++"
  const __u64 kClang = 0x434c4e47432b2b;  // "CLNGC++"
  const __u64 mark = user_word(header);
  if (mark >> 8 != kGnu && mark >> 8 != kClang) return 0;
  const int gnu = mark >> 8 == kGnu;
  // One from std::rethrow_exception only points to the object.
  const __u64 object = mark & 1 ? user_word(header - (gnu ? 80 : 88)) : header + 32;
  const __u32 references = (__u32)user_word(object - (gnu ? 128 : 120));
  return references - 1 < 1000 ? object : 0;
}

static long find_exception(__u32 index, struct call* call) {
  (void)index;
  struct work* work = call->work;
  const __u64 pointer = next_pointer(work, 16);
  if (!pointer) return work->cursor >= work->end;
  work->found = thrown_object(pointer + 80);                    // As libstdc++ has the caught one,
  if (!work->found) work->found = thrown_object(pointer + 96);  // as libc++ has,
  if (!work->found) work->found = thrown_object(pointer);       // and as the unwinder has.
  return work->found || work->cursor >= work->end;
}

static long keep_member(__u32 index, struct call* call) {
  keep(call, user_word(call->work->found + 8ULL * index), 512);
  return 0;
}

// The thread's own storage points to it, or else the stack if the C++ library was loaded late.
static __always_inline void keep_exception(struct call* call, __u64 storage, __u64 sp) {
  enum { kWords = 256, kMembers = 12, kTypeOffset = 112 };
  struct work* work = call->work;
  work->found = 0;
  work->cursor = storage - 8ULL * kWords;
  work->end = storage;
  bpf_loop(kWords, find_exception, call, 0);
  work->cursor = sp;
  work->end = sp + 8ULL * kWords;
  if (!work->found) bpf_loop(kWords, find_exception, call, 0);
  if (!work->found) return;
  keep(call, work->found - kTypeOffset, kTypeOffset + 256);
  keep(call, user_word(work->found - kTypeOffset), 16);
  bpf_loop(kMembers, keep_member, call, 0);
  work->record.address = work->found;
  emit(call, kLastException, 0);
}
