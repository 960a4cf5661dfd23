// SPDX-License-Identifier: GPL-2.0
// Writes trace to physical memory, as the output registers say: into one range, or through the
// regions of a Table of Physical Addresses (ToPA).
#pragma once

#include <linux/types.h>

struct pt_output {
  u64 base;  // IA32_RTIT_OUTPUT_BASE
  // IA32_RTIT_OUTPUT_MASK_PTRS: the range's mask or the table's entry, and the place in the region.
  u32 mask_or_entry;
  u32 offset;
  bool topa;
  bool stopped;    // A region with the STOP bit has filled.
  bool interrupt;  // One with the INT bit has.

  u8* region;
  unsigned long region_size;
};

// Tracing is being enabled.
void pt_output_start(struct pt_output* out);
// Packets take no notice of where a region ends, so the wrap tears them.
void pt_output_write(struct pt_output* out, const void* bytes, unsigned long size);
