// SPDX-License-Identifier: GPL-2.0
#include "output.h"

#include <linux/bits.h>
#include <linux/io.h>
#include <linux/minmax.h>
#include <linux/string.h>

#define ENTRY_END BIT(0)
#define ENTRY_INT BIT(2)
#define ENTRY_STOP BIT(4)
#define ENTRY_ADDRESS GENMASK_ULL(51, 12)
// The low bits of the mask are always set, and the entry's number lies above them.
#define ENTRY_SHIFT 7
#define LOW_MASK 0x7f

static u64 current_entry(const struct pt_output* out) {
  const u64* table = phys_to_virt(out->base);

  return READ_ONCE(table[out->mask_or_entry >> ENTRY_SHIFT]);
}

static void load_region(struct pt_output* out) {
  u64 address = out->base;

  if (!out->topa) {
    out->region_size = out->mask_or_entry + 1ul;
  } else {
    if (current_entry(out) & ENTRY_END) {
      out->base = current_entry(out) & ENTRY_ADDRESS;
      out->mask_or_entry = LOW_MASK;
    }
    address = current_entry(out) & ENTRY_ADDRESS;
    out->region_size = 4096ul << (current_entry(out) >> 6 & 0xf);
  }
  out->region = phys_to_virt(address);
  // The hardware reports an operational error for these.
  if (WARN_ON(!address || address % out->region_size || out->offset >= out->region_size)) {
    out->stopped = true;
  }
}

void pt_output_start(struct pt_output* out) {
  if (!out->stopped) load_region(out);
}

static void leave_region(struct pt_output* out) {
  if (out->topa) {
    out->interrupt |= !!(current_entry(out) & ENTRY_INT);
    out->stopped = current_entry(out) & ENTRY_STOP;
    if (out->stopped) return;
    out->mask_or_entry += 1 << ENTRY_SHIFT;
  }
  out->offset = 0;
  load_region(out);
}

void pt_output_write(struct pt_output* out, const void* bytes, unsigned long size) {
  while (size && !out->stopped) {
    const unsigned long part = min(size, out->region_size - out->offset);

    memcpy(out->region + out->offset, bytes, part);
    bytes += part;
    size -= part;
    out->offset += part;
    if (out->offset == out->region_size) leave_region(out);
  }
}
