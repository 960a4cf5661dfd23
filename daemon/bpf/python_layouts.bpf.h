// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Where each version of CPython for x86-64 keeps what a stack is made of, by its own headers.
// From 3.13 it lists these in _Py_DebugOffsets, but the way there leads over pages that are often
// not resident. The size of a code object tells the versions apart.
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

enum { kLayoutCount = 8 };

// clang-format off
static const struct python_layout kLayouts[kLayoutCount] = {
    {309, 368,  176, 24,  112, 24, 32, 104,  0, 0,  176, 112, 104, 120, 40, 0,  8, 16, 32, 32, 16, 48},
    {310, 360,  176, 24,  112, 24, 32,  96,  0, 0,  176, 112, 104, 120, 40, 0,  8, 16, 32, 32, 16, 48},
    {311,   0,  152, 56,   72, 48, 32,  56, 68, 0,  184, 128, 112, 136, 72, 0,  8, 16, 32, 32, 16, 48},
    {312,   0,  136, 56,   72,  8,  0,  56, 70, 0,  192, 128, 112, 136, 68, 0,  8, 16, 32, 32, 16, 40},
    {313,   0,  152, 72,   80,  8,  0,  56, 70, 0,  200, 128, 112, 136, 68, 0,  8, 16, 32, 32, 16, 40},
    {314,   0,  152, 72,   88,  8,  0,  56, 74, 0,  208, 128, 112, 136, 68, 0,  8, 16, 32, 32, 16, 40},
    // Without the GIL.
    {313,   0,  152, 72,   80,  8,  0,  56, 70, 0,  216, 144, 128, 152, 84,   0,  24, 32, 48, 48, 32, 56},
    {314,   0,  152, 72,   88,  8,  0,  56, 78, 72, 232, 144, 128, 152, 84, 224,  24, 32, 48, 48, 32, 56},
};
// clang-format on

// What is known of one process.
struct python {
  __u64 birth;
  __u64 exec_id;
  __u64 code_type;  // Zero until a frame has been seen.
  struct python_layout layout;
};
