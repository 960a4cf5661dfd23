// SPDX-License-Identifier: GPL-2.0
// What the stepper (the "processor") and the PMU (its driver) ask of each other.
//
// Apart from init and exit, every call needs interrupts off and concerns the calling CPU.
#pragma once

#include "stream.h"

int pt_stepper_init(void);
void pt_stepper_exit(void);

// Ends the user code in `s`, if any: the current task has entered the kernel.
void pt_stepper_leave(struct pt_stream* s);

// The stream that takes this CPU's branches, or NULL.
struct pt_stream* pt_pmu_stream(void);

// Stands in for the buffer's interrupt: wakes the reader at its watermark, and stops the event
// when the buffer is full. Does nothing in overwrite mode. The stream may be gone afterwards.
void pt_pmu_poll(void);
