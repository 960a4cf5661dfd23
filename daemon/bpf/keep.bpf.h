// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Writes the records of last_records.h.
#pragma once

#include "daemon/bpf/memory.bpf.h"

RINGS(last_rings);

static __attribute__((noinline)) void emit(struct call* call, __u32 kind, __u64 size) {
  struct work* work = call->work;
  if (size > kLastDataBytes) return;
  work->record.kind = kind;
  work->record.size = (__u32)size;
  bpf_perf_event_output(call->context, &last_rings, BPF_F_CURRENT_CPU, &work->record,
                        sizeof work->record + size);
}

static long keep_page(__u32 index, struct call* call) {
  (void)index;
  struct work* work = call->work;
  work->record.address = work->cursor;
  const __u64 size = read_page(work, 0);
  if (size != 0) emit(call, kLastMemory, size);
  work->budget -= (__s64)size;
  return work->cursor >= work->end || work->budget <= 0;
}

// Pages that are not resident are left out, such as those of a large buffer that was never used.
static __always_inline void keep(struct call* call, __u64 start, __u64 size) {
  enum { kMostPages = 512 };
  if (start < kLowestPointer || start >> kUserBits) return;
  call->work->cursor = start;
  call->work->end = start + size;
  bpf_loop(kMostPages, keep_page, call, 0);
}

static __always_inline void describe_mapping(struct work* work, struct last_signal* signal) {
  struct last_mapping* out = &signal->mapping;
  __builtin_memset(out, 0, sizeof *out);
  out->known = (__u32)look_up(work, signal->address);
  struct vm_area_struct* mapping = (struct vm_area_struct*)work->area.mapping;
  struct file* file = (struct file*)work->file;
  out->mapped = mapping != 0;
  out->flags = work->flags;
  if (!file) return;
  out->file_offset = BPF_CORE_READ(mapping, vm_pgoff) * kPage + signal->address - work->area.first;
  out->file_size = (__u64)BPF_CORE_READ(file, f_mapping, host, i_size);
  bpf_probe_read_kernel_str(out->file, sizeof out->file,
                            BPF_CORE_READ(file, f_path.dentry, d_name.name));
}
