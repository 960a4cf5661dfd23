// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
// Writes the records of runtime_records.h for one thread.
#pragma once

#include "daemon/bpf/go.bpf.h"
#include "daemon/bpf/python.bpf.h"

// False for a thread that can have no runtime which is known here.
static __always_inline int begin_reading(struct reading* reading) {
  struct runtime_work* own = reading->own;
  struct task_struct* task = reading->task;
  const struct runtime_head head = {0, 0, task->tgid, task->pid, task->group_leader->start_time};
  own->stack = (struct runtime_stack){.head = head, .dumpable = (__u8)stacks_dumpable(task)};
  own->self = task->thread.fsbase;
  own->sp = USER_REGISTER(task, sp);
  return own->self != 0 && USER_REGISTER(task, cs) == kCode64;
}

// Fills the work's stack, whose kind stays zero if the thread has no runtime.
static __always_inline void read_runtime(struct reading* reading, const int outside) {
  if (!begin_reading(reading) || copy_python(reading, outside)) return;
  const enum go_place place = find_goroutine(reading, outside);
  if (place != kNotGo) reading->own->stack.head.kind = kGoStack;
  if (place == kOnSystemStack) copy_goroutine(reading, outside);
}

static __always_inline int has_calls(const struct runtime_stack* stack) {
  return stack->head.kind == kPythonStack || stack->head.size != 0;
}

static __always_inline void write_runtime(struct reading* reading, __u64 moment_ns,
                                          const int outside) {
  struct runtime_stack* stack = &reading->own->stack;
  __u64 size = stack->head.size;
  OPAQUE(size);
  stack->moment_ns = moment_ns;
  if (size <= kRuntimeStackBytes)
    write_runtime_record(reading, stack, sizeof *stack + size, outside);
}
