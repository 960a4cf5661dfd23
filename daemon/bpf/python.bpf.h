// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Copies a thread's Python calls. It needs no symbols and nothing from the daemon, and so works
// from a process's first millisecond: the thread's state is among its pthread keys, and names the
// thread in turn.
#pragma once

#include <asm/unistd_64.h>

#include "daemon/bpf/reading.bpf.h"

struct described {
  __u64 newer;
  __u64 older;
};

enum { kDescribedSets = 2048, kTagBits = 3 };

MAP(pythons, BPF_MAP_TYPE_LRU_HASH, 4096, int, struct python);
// The code objects that have been described in this epoch. One that is forgotten is described
// again.
MAP(described, BPF_MAP_TYPE_PERCPU_ARRAY, kDescribedSets, __u32, struct described);

static __always_inline long try_key(__u32 index, struct reading* reading, const int outside) {
  enum { kEarliestId = 136 };
  struct runtime_work* own = reading->own;
  const __u64 state = own->words[index % kThreadWords];
  if (!is_pointer(state) || !fetch_scratch(reading, state + kEarliestId, 48, outside)) return 0;
  if (scratch_word(own, 0) != own->self && scratch_word(own, 16) != own->self &&
      scratch_word(own, 40) != own->self)
    return 0;
  own->found = state;
  return 1;
}
BOTH_WAYS(try_key)

// Its PyThreadState, or zero. It looks at the first 32 keys of glibc, or 64 of musl.
static __always_inline __u64 find_thread_state(struct reading* reading, const int outside) {
  enum { kGlibcKeys = 0x310, kMuslKeys = 128 };
  struct runtime_work* own = reading->own;
  __u64 keys = own->self + kGlibcKeys;
  if (fetch_word(reading, keys + sizeof own->words, outside) != keys)
    keys = fetch_word(reading, own->self + kMuslKeys, outside);
  own->found = 0;
  if (is_pointer(keys) && fetch(reading, own->words, sizeof own->words, keys, outside))
    REPEAT(try_key, kThreadWords, reading, outside);
  return own->found;
}

static __always_inline void begin_frames(struct reading* reading, const int outside) {
  struct runtime_work* own = reading->own;
  const struct python_layout* layout = &own->python.layout;
  own->cursor = own->c_frame = fetch_word(reading, own->found + layout->current_frame, outside);
  if (own->cursor && (layout->version == 311 || layout->version == 312))
    own->cursor = fetch_word(reading, own->cursor + (layout->version == 311 ? 8 : 0), outside);
}

// The tp_basicsize of an object's type.
static __always_inline __u64 basic_size(struct reading* reading, __u64 object, const int outside) {
  const __u64 type = reading->own->python.layout.type;
  return fetch_word(reading, fetch_word(reading, object + type, outside) + type + 24, outside);
}

static __always_inline long try_layout(__u32 index, struct reading* reading, const int outside) {
  struct runtime_work* own = reading->own;
  struct python_layout* layout = &own->python.layout;
  *layout = kLayouts[index % kLayoutCount];
  if (fetch_word(reading, own->found + layout->thread_id, outside) == own->self) {
    begin_frames(reading, outside);
    const __u64 code = fetch_word(reading, own->cursor + layout->code, outside) & ~(__u64)kTagBits;
    if (basic_size(reading, code, outside) == layout->code_size &&
        (!layout->frame_object_size ||
         basic_size(reading, own->cursor, outside) == layout->frame_object_size))
      return 1;
  }
  layout->version = 0;
  return 0;
}
BOTH_WAYS(try_layout)

// Null unless the process has been seen to be a Python.
static __always_inline struct python* known_python(struct task_struct* task) {
  const int pid = task->tgid;
  struct python* known = bpf_map_lookup_elem(&pythons, &pid);
  return known && known->birth == task->group_leader->start_time &&
                 known->exec_id == task->self_exec_id
             ? known
             : 0;
}

// False if its version is not known, or not yet.
static __always_inline int find_layout(struct reading* reading, const int outside) {
  struct python* python = &reading->own->python;
  struct task_struct* task = reading->task;
  const struct python* known = known_python(task);
  *python =
      known ? *known : (struct python){task->group_leader->start_time, task->self_exec_id, 0, {}};
  if (python->layout.version) return 1;
  REPEAT(try_layout, kLayoutCount, reading, outside);

  const int pid = task->tgid;
  bpf_map_update_elem(&pythons, &pid, python, BPF_ANY);
  return python->layout.version != 0;
}

// A freed code object's address is soon used again, with its strings' too, so the name counts.
static __always_inline __u64 mark_of_text(struct reading* reading, __u64 text, const int outside) {
  const struct runtime_work* own = reading->own;
  const struct python_layout* layout = &own->python.layout;
  if (!fetch_scratch(reading, text, layout->text_data + 8ULL, outside)) return 0;
  const __u64 length_and_hash = mix(scratch_word(own, layout->text_length), 1) +
                                scratch_word(own, layout->text_length + 8ULL);
  return mix(mix(text, 2) + length_and_hash, scratch_word(own, layout->text_data));
}

static __always_inline int has_type_flag(struct reading* reading, __u64 object, int bit,
                                         const int outside) {
  const __u64 type = reading->own->python.layout.type;
  const __u64 flags = fetch_word(reading, object + type, outside) + type + 160;
  return fetch_word(reading, flags, outside) >> bit & 1;
}

// Appends the name, the file's name or the table of lines, from the object in that one of `words`.
// Each may be cut, or stay empty.
static __always_inline void append_part(struct reading* reading, __u64 part, const int outside) {
  enum { kBytesFlag = 27, kTextFlag = 28, kLongestText = 1024, kCompact = 8, kAscii = 16 };
  enum { kLongestPart = kLastDataBytes - sizeof(struct python_code) - 2ULL * kLongestText };
  const struct runtime_work* own = reading->own;
  const struct python_layout* layout = &own->python.layout;
  struct python_code* out = (struct python_code*)reading->work->data;

  __u64 address = own->words[part];
  if (!has_type_flag(reading, address, part == 2 ? kBytesFlag : kTextFlag, outside) ||
      !fetch_scratch(reading, address, part == 2 ? layout->bytes_data : layout->text_data, outside))
    return;
  __u64 size = scratch_word(own, layout->bytes_size);
  if (part == 2) {
    address += layout->bytes_data;
  } else {
    const __u64 state = scratch_word(own, layout->text_state) >> (layout->copies ? 8 : 2);
    if (!(state & kCompact)) return;
    out->widths[part & 1] = state & 7;
    size = scratch_word(own, layout->text_length) * (state & 7);
    if (size > kLongestText) size = kLongestText;
    address += layout->text_data;
    if (!(state & kAscii)) address += layout->version < 312 ? 24 : 16;
  }
  __u64 used = out->head.size;
  OPAQUE(used);
  if (size > kLongestPart) size = kLongestPart;
  if (used > 2ULL * kLongestText ||
      !fetch_dumped(reading, (__u8*)(out + 1) + used, kLongestPart, size, address, outside))
    return;
  out->sizes[part] = (__u16)size;
  out->head.size += (__u32)size;
}
// Null if it has been described in this epoch.
static __always_inline struct described* place_to_note(const struct runtime_work* own, __u64 id) {
  const __u64 key = mix(id, own->epoch);
  struct described* seen = entry_of(&described, (__u32)key % kDescribedSets);
  return seen && seen->newer != key && seen->older != key ? seen : 0;
}

// Three steps for each new code object, and no loop of their own: before Linux 6.9 that would need
// too much stack. What is not described for lack of budget is so by a later stack, which serves
// this one too.
static __always_inline long describe_code(__u32 index, struct reading* reading, const int outside) {
  enum { kLeastPrice = 256 };
  struct runtime_work* own = reading->own;
  const struct python_layout* layout = &own->python.layout;
  struct python_code* out = (struct python_code*)reading->work->data;
  const __u64 id = own->new_ids[index / 3 % kMostPythonFrames];
  __u64 part = index % 3;
  OPAQUE(part);
  if (part > 2 || own->budget <= 0) return 1;
  if (part == 0) own->last_id = place_to_note(own, id) ? id : 0;
  if (own->last_id != id) return 0;
  if (part == 0) {
    if (!fetch_scratch(reading, own->new_codes[index / 3 % kMostPythonFrames], layout->code_size,
                       outside))
      return 1;
    own->words[0] = scratch_word(own, layout->name);
    own->words[1] = scratch_word(own, layout->file);
    own->words[2] = scratch_word(own, layout->line_table);
    *out = (struct python_code){
        own->stack.head, id, (__s32)scratch_word(own, layout->first_line), {}, {}, 0};
    out->head.kind = kPythonCode;
    out->head.size = 0;
  }
  append_part(reading, part, outside);
  if (index % 3 != 2) return 0;
  __u64 size = sizeof *out + out->head.size;
  own->budget -= (__s64)size + kLeastPrice;
  struct described* seen = place_to_note(own, id);
  OPAQUE(size);
  if (!seen || size > kLastDataBytes || !out->sizes[0] ||
      write_runtime_record(reading, out, size, outside))
    return 0;
  *seen = (struct described){mix(id, own->epoch), seen->newer};
  return 0;
}
BOTH_WAYS(describe_code)

// Sets `last_id`. False if there is no code object at that address.
static __always_inline int identify_code(struct reading* reading, __u64 code, const int outside) {
  struct runtime_work* own = reading->own;
  struct python* python = &own->python;
  const struct python_layout* layout = &python->layout;
  if (!fetch_scratch(reading, code, layout->code_size, outside)) return 0;
  if (scratch_word(own, layout->type) != python->code_type) {
    if (basic_size(reading, code, outside) != layout->code_size) return 0;
    python->code_type = scratch_word(own, layout->type);
  }
  own->words[0] = scratch_word(own, layout->name);
  own->words[1] = scratch_word(own, layout->file);
  own->words[2] = scratch_word(own, layout->line_table);
  const __s32 first_line = (__s32)scratch_word(own, layout->first_line);
  __u64 id = mix(python->birth + python->exec_id, code) + (__u32)first_line;
  id = mix(id, own->words[2]) + scratch_word(own, layout->bytes_size);
  id = mix(id, mark_of_text(reading, own->words[0], outside));
  if (own->words[1] != own->last_file)
    own->last_file_mark = mark_of_text(reading, own->words[1], outside);
  own->last_file = own->words[1];
  own->last_id = mix(id, own->last_file_mark);
  own->last_code = code;
  if (place_to_note(own, own->last_id) && own->new_count < kMostPythonFrames) {
    own->new_codes[own->new_count % kMostPythonFrames] = code;
    own->new_ids[own->new_count++ % kMostPythonFrames] = own->last_id;
  }
  return 1;
}

static __always_inline long add_frame(__u32 index, struct reading* reading, const int outside) {
  enum { kOwnedByInterpreter = 3 };
  (void)index;
  struct runtime_work* own = reading->own;
  const struct python_layout* layout = &own->python.layout;
  const __u64 frame = own->cursor;
  __u64 count = own->stack.head.size / sizeof(struct python_frame);
  own->stack.end = frame ? kEndsUnreadable : kEndsWhole;
  if (!frame || !fetch_scratch(reading, frame, layout->frame_size, outside)) return 1;
  own->cursor = scratch_word(own, layout->previous);
  const __u8 origin = (__u8)scratch_word(own, layout->origin);
  if (layout->version >= 312 && origin >= kOwnedByInterpreter) {
    // It stands for a native call, and lies in that one's frame.
    if (count != 0) own->frames[(count - 1) % kMostPythonFrames].anchor = (__u32)frame;
    return 0;
  }
  const __u64 code = scratch_word(own, layout->code) & ~(__u64)kTagBits;
  __u64 instruction = scratch_word(own, layout->instruction);
  if (layout->copies) {
    const __u64 place = 8 + 8ULL * (__u32)scratch_word(own, layout->copy_index);
    instruction -=
        fetch_word(reading, fetch_word(reading, code + layout->copies, outside) + place, outside);
  } else if (layout->version >= 311) {
    instruction -= code + layout->code_size;
  }
  if ((!code || code != own->last_code) && !identify_code(reading, code, outside)) return 1;
  own->stack.end = kEndsTooDeep;
  OPAQUE(count);
  if (count >= kMostPythonFrames) return 1;
  own->frames[count] = (struct python_frame){own->last_id, (__s32)instruction, 0};
  own->stack.head.size += sizeof(struct python_frame);
  if (layout->version == 311 && origin) {
    own->frames[count].anchor = (__u32)own->c_frame;
    own->c_frame = fetch_word(reading, own->c_frame + 16, outside);
  }
  return 0;
}
BOTH_WAYS(add_frame)

// The GIL is an interval, its last holder, whether it is held, a count, and a condition variable,
// whose futexes glibc 2.41 has moved by 8 bytes.
static __always_inline long try_for_lock(__u32 index, struct reading* reading, const int outside) {
  struct runtime_work* own = reading->own;
  const __u64 lock = (USER_REGISTER(reading->task, di) & ~7ULL) - 72 + 8ULL * index;
  if (!fetch_scratch(reading, lock, 24, outside)) return 0;
  const __u32 held = (__u32)scratch_word(own, 16);
  if (scratch_word(own, 0) - 1 >= 1ULL << 32 || held > 1) return 0;
  const __u64 holder =
      fetch_word(reading, scratch_word(own, 8) + own->python.layout.thread_id, outside);
  if (!holder || fetch_word(reading, holder, outside) != holder) return 0;
  own->stack.awaits_lock = 1;
  if (held && holder != own->self) own->stack.lock_holder = holder;
  return 1;
}
BOTH_WAYS(try_for_lock)

// False if the thread has no state of a known Python.
static __always_inline int copy_python(struct reading* reading, const int outside) {
  enum { kDescriptionBytes = 96 * 1024 };
  struct runtime_work* own = reading->own;
  if (!find_thread_state(reading, outside) || !find_layout(reading, outside)) return 0;
  own->stack.head.kind = kPythonStack;
  own->stack.version = own->python.layout.version;
  own->stack.thread = own->self;
  own->last_code = own->last_file = own->new_count = 0;
  own->budget = kDescriptionBytes;
  begin_frames(reading, outside);
  REPEAT(add_frame, 2 * kMostPythonFrames + 2, reading, outside);
  REPEAT(describe_code, 3 * (__u32)own->new_count, reading, outside);
  if (USER_REGISTER(reading->task, system_call) == __NR_futex)
    REPEAT(try_for_lock, 2, reading, outside);
  return 1;
}
