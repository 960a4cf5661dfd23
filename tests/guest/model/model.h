// SPDX-License-Identifier: GPL-2.0
// What the parts of the modelled processor, and the kernel's driver above it, ask of each other.
//
// Apart from init and exit, every call needs interrupts off and concerns the calling CPU.
#pragma once

#include <asm/processor.h>

#include "stream.h"

// The driver.
int pt_driver_init(void);
void pt_driver_exit(void);
void intel_pt_interrupt(void);

// registers.c
extern struct cpuinfo_x86 pt_cpu_data;
void pt_registers_init(void);
void pt_cpuid(u32 leaf, u32 subleaf, u32* eax, u32* ebx, u32* ecx, u32* edx);
u64 pt_read_msr(u32 msr);
void pt_write_msr(u32 msr, u64 value);
// The stream that takes this CPU's user branches, or NULL.
struct pt_stream* pt_user_stream(void);
// Delivers the interrupt that a full region has raised, if any. That may stop or restart the
// stream.
void pt_poll(void);

// stepper.c
int pt_stepper_init(void);
void pt_stepper_exit(void);
// Ends the user code in `s`, if any: the current task has entered the kernel.
void pt_stepper_leave(struct pt_stream* s);

// busy.c
void pt_busy_init(void);
void pt_busy_exit(void);
