// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Reads a process's memory: only what is resident, and what a core dump
// would have. Nothing here waits, or takes a lock.
#pragma once

#include "daemon/bpf/kernel.bpf.h"
#include "daemon/bpf/last_records.h"

enum { kPage = 4096, kLowestPointer = 0x10000, kUserBits = 47 };
enum {
  kWritable = 2,
  kExecutable = 4,
  kShared = 8,
  kDontDump = 0x4000000,
  // Also VM_PFNMAP, VM_IO and VM_HUGETLB.
  kNeverDumped = kDontDump | 0x400 | 0x4000 | 0x400000,
};
enum { kDumpsSharedMemory = 1 << 3 };

// A mapping, or the gap between two.
struct area {
  __u64 mapping;  // A struct vm_area_struct, or null.
  __u64 first;
  __u64 last;
};

// All state is here and none on the stack, where the verifier would follow each value.
struct work {
  struct last_record record;
  __u8 data[kLastDataBytes];

  __u64 mm;
  __u64 hidden_start;  // The arguments and the environment.
  __u64 hidden_end;
  __s64 budget;
  __u64 cursor;
  __u64 end;
  __u64 found;

  struct area area;
  __u64 flags;
  __u64 file;
  __u64 is_dumped;
};

struct call {
  void* context;
  struct work* work;
};

// Narrows the area to the slot of a tree's node that has the address, and gives its number.
VERIFIED_ONCE __u64 find_slot(__u64 pivots, __u64 count, __u64 address, struct area* area) {
  __u64 index = 0;
  if (!area) return 0;
#pragma nounroll
  for (; index < 15 && index < count; ++index) {
    const __u64 pivot = kernel_word(pivots + 8 * index);
    if (pivot == 0 && index != 0) break;
    if (pivot >= address) {
      area->last = pivot;
      break;
    }
    area->first = pivot + 1;
  }
  return index;
}

// bpf_find_vma() works only once while interrupts are off, so this walks the maple tree itself.
// Another thread may be changing it, so the caller must check the result.
static __always_inline int find_area(__u64 node, __u64 address, struct area* area) {
  enum { kLeaf = 1, kRange = 2, kRangeWithGaps = 3, kDeepest = 6 };

  area->first = 0;
  area->last = ~0ULL;
#pragma nounroll
  for (int depth = 0; depth < kDeepest; ++depth) {
    const __u64 type = node >> 3 & 15;
    if (type < kLeaf || type > kRangeWithGaps) return 0;
    const __u64 pivots = (node & ~255ULL) + 8;
    const __u64 count = type == kRangeWithGaps ? 9 : 15;
    node = kernel_word(pivots + 8 * (count + find_slot(pivots, count, address, area)));
    area->mapping = node;
    if (type == kLeaf) return 1;
  }
  return 0;
}

// Sets the work's area, and what is known of it. False if that cannot be told.
VERIFIED_ONCE int look_up(struct work* work, __u64 address) {
  if (!work) return 0;
  if (work->area.first <= address && address < work->area.last) return 1;
  struct mm_struct* mm = (struct mm_struct*)work->mm;
  work->flags = work->file = work->is_dumped = 0;
  const int found = find_area((__u64)BPF_CORE_READ(mm, mm_mt.ma_root), address, &work->area);
  struct vm_area_struct* mapping = (struct vm_area_struct*)work->area.mapping;
  if (found && !mapping) return 1;
  if (!found || BPF_CORE_READ(mapping, vm_mm) != mm ||
      BPF_CORE_READ(mapping, vm_start) != work->area.first ||
      BPF_CORE_READ(mapping, vm_end) != work->area.last + 1) {
    work->area.last = 0;
    return 0;
  }
  const __u64 flags = work->flags = BPF_CORE_READ(mapping, vm_flags);
  struct file* file = BPF_CORE_READ(mapping, vm_file);
  work->file = (__u64)file;
  if (flags & kNeverDumped) return 1;
  if (flags & kShared) {
    // Of shared memory, only a JIT compiler's code.
    work->is_dumped = (flags & kExecutable) && (flags_of(mm) & kDumpsSharedMemory) &&
                      BPF_CORE_READ(file, f_inode, i_nlink) == 0;
  } else {
    work->is_dumped = !file || (!(flags & kExecutable) && BPF_CORE_READ(mapping, anon_vma));
  }
  return 1;
}

// Whether all of it is in one mapping that a core dump would have.
VERIFIED_ONCE int is_dumped(struct work* work, __u64 address, __u64 size) {
  return work && look_up(work, address) && work->area.mapping && work->is_dumped &&
         size <= work->area.last + 1 - address;
}

// From outside, only the process's own data, and only while nobody is changing its mappings:
// anything else could keep us waiting for a stuck thread, or for a file system that a user serves.
VERIFIED_ONCE int may_read(struct work* work, __u64 address, __u64 size) {
  enum { kWriterOrWaiters = 3, kFuse = 0x65735546 };
  if (!work || address < kLowestPointer) return 0;
  struct mm_struct* mm = (struct mm_struct*)work->mm;
  if ((BPF_CORE_READ(mm, mmap_lock.count.counter) & kWriterOrWaiters) ||
      !is_dumped(work, address, size))
    return 0;
  struct file* file = (struct file*)work->file;
  return !file || BPF_CORE_READ(file, f_mapping, host, i_sb, s_magic) != kFuse;
}

// False if the process has no memory any more.
static __always_inline int begin_work(struct work* work, struct task_struct* task) {
  enum { kMostBytes = 320 * 1024 };
  struct mm_struct* mm = task->mm;
  work->record.pid = task->tgid;
  work->record.tid = task->pid;
  work->record.birth = task->group_leader->start_time;
  work->mm = (__u64)BPF_CORE_READ(task, mm);
  work->area.last = 0;
  work->budget = kMostBytes;
  if (!mm) return 0;
  work->hidden_start = mm->start_stack;
  work->hidden_end = mm->env_end + 2ULL * kPage;  // The program's path follows.
  return 1;
}

// Reads from the cursor to the end of its page, and moves it on. It never leaves a mapping that it
// has read from. Returns the number of bytes.
VERIFIED_ONCE __u64 read_page(struct work* work, __u64 offset) {
  if (!work) return 0;
  const __u64 address = work->cursor;
  const int known = look_up(work, address);
  if (address < work->hidden_end && work->end > work->hidden_start) work->end = work->hidden_start;
  if (!known || address >= work->end || (work->area.mapping && !work->is_dumped)) {
    work->end = 0;
    return 0;
  }
  work->cursor = (address | (kPage - 1)) + 1;
  if (work->cursor > work->end) work->cursor = work->end;
  if (!work->area.mapping) return 0;
  __u64 size = work->cursor - address;
  OPAQUE(size);
  OPAQUE(offset);
  if (size > kPage || offset > kLastDataBytes - kPage ||
      bpf_probe_read_user(work->data + offset, (__u32)size, (void*)address)) {
    return 0;
  }
  if (work->end > work->area.last) work->end = work->area.last + 1;
  return size;
}

static long append_page(__u32 index, struct call* call) {
  (void)index;
  struct work* work = call->work;
  if (work->record.size == 0) work->record.address = work->cursor;
  const __u64 size = read_page(work, work->record.size);
  work->record.size += (__u32)size;
  return work->cursor >= work->end || (size == 0 && work->record.size != 0);
}

// Puts the thread's registers into the record, and the start of its stack in one piece. After an
// overflow that begins above the stack pointer.
static __always_inline void read_thread(struct call* call, struct task_struct* task, __u64 size) {
  struct work* work = call->work;
  read_registers(task, &work->record.registers, sizeof work->record.registers);
  work->record.size = 0;
  work->cursor = work->record.registers.sp;
  work->end = work->cursor + size;
  bpf_loop(kLastDataBytes / kPage, append_page, call, 0);
}
