// SPDX-License-Identifier: GPL-2.0
// The kernel's intel/pt.c includes a header of this name after all others, for a few functions of
// the x86 perf core. This one also leads its access to the processor to the model.
#pragma once

#include <linux/cpu.h>
#include <linux/module.h>
#include <linux/perf_event.h>

#include "../model.h"

#undef rdmsrl
#define rdmsrl(msr, value) ((value) = pt_read_msr(msr))
#undef wrmsrl
#define wrmsrl(msr, value) pt_write_msr(msr, value)
#define rdmsrl_safe_on_cpu(cpu, msr, value) (*(value) = 0)  // At reset.
#define cpuid(leaf, a, b, c, d) pt_cpuid(leaf, 0, a, b, c, d)
#define cpuid_count pt_cpuid
#undef boot_cpu_has
#define boot_cpu_has(feature) ((feature) == X86_FEATURE_INTEL_PT)
#define boot_cpu_data pt_cpu_data

// These are not exported to modules. The guest has no LBR to share with, and no test samples AUX.
static inline int pt_no_rival(void) { return 0; }
#define x86_add_exclusive(what) pt_no_rival()
#define x86_del_exclusive(what) pt_no_rival()
#define perf_event_itrace_started(event) ((event)->attach_state |= PERF_ATTACH_ITRACE)
#define perf_output_copy_aux(aux, handle, from, to) (-EINVAL)

// The kernel has a copy of the driver that found no hardware, and exports these names already.
#undef EXPORT_SYMBOL_GPL
#define EXPORT_SYMBOL_GPL(name)

#undef arch_initcall
#define arch_initcall(function)                                      \
  int __init pt_driver_init(void) {                                  \
    pt_pmu.pmu.module = THIS_MODULE; /* Its refcnt counts events. */ \
    return function();                                               \
  }                                                                  \
  void pt_driver_exit(void) { perf_pmu_unregister(&pt_pmu.pmu); }
