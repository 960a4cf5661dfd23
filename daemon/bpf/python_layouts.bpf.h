// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Where each version of CPython for x86-64 keeps what a stack is made of, by its own headers.
#pragma once

#include <linux/types.h>

struct python_layout {
  __u16 version;
  // Before 3.11, the size of a frame object, which tells the versions apart.
  __u16 frame_object_size;

  // PyThreadState. In 3.11 and 3.12 `current_frame` leads to a _PyCFrame.
  __u16 thread_id, current_frame;
  // A frame. `origin` is its is_entry in 3.11, and later its owner.
  __u16 frame_size, previous, code, instruction, origin, copy_index;
  // A code object. Its instructions follow it from 3.11, and without the GIL threads have copies.
  __u16 code_size, name, file, line_table, first_line, copies;
  // Any object, bytes, and a string.
  __u16 type, bytes_size, bytes_data, text_state, text_length, text_data;
};

enum { kFirstPythonOffset = 2, kPythonOffsets = 20, kFixedPythons = 4, kListingPythons = 2 };

// clang-format off
static const struct python_layout kFixedLayouts[kFixedPythons] = {
    {309, 368,  176, 24,  112, 24, 32, 104,  0, 0,  176, 112, 104, 120, 40, 0,  8, 16, 32, 32, 16, 48},
    {310, 360,  176, 24,  112, 24, 32,  96,  0, 0,  176, 112, 104, 120, 40, 0,  8, 16, 32, 32, 16, 48},
    {311,   0,  152, 56,   72, 48, 32,  56, 68, 0,  184, 128, 112, 136, 72, 0,  8, 16, 32, 32, 16, 48},
    {312,   0,  136, 56,   72,  8,  0,  56, 70, 0,  192, 128, 112, 136, 68, 0,  8, 16, 32, 32, 16, 40},
};

// From 3.13 the runtime begins with a list of its offsets, _Py_DebugOffsets. These are their places
// in that list.
static const struct python_layout kListedLayouts[kListingPythons] = {
    {313, 0,  192, 184,  224, 232, 240, 248, 264,   0,  344, 296, 280, 304, 312,   0,  360, 520, 528, 544, 552, 560},
    {314, 0,  216, 208,  248, 256, 264, 272, 288, 304,  384, 336, 320, 344, 352, 392,  408, 600, 608, 624, 632, 640},
};
// clang-format on

// What is known of one process.
struct python {
  __u64 birth;
  __u64 exec_id;
  __u64 code_type;       // Zero until a frame has been seen.
  __u64 next_search_ns;  // For its runtime, while the layout has no version.
  struct python_layout layout;
};
