// SPDX-License-Identifier: GPL-2.0
// A PMU named intel_pt, for test guests: the sysfs files, checks and buffer handling that user
// space sees from the real driver, over a processor that is modelled by stepper.c.
#include <linux/module.h>
#include <linux/perf_event.h>
#include <linux/slab.h>

#include "model.h"

// Bitmaps of the values that a Skylake takes in each config field.
#define MTC_PERIODS 0x249
#define CYCLE_THRESHOLDS 0x3fff
#define PSB_PERIODS 0x3f

static bool timing = true;
module_param(timing, bool, 0644);
MODULE_PARM_DESC(timing, "offer MTC, CYC and PSB periods; without them the CPU is like Broadwell");

struct pt_cpu {
  struct perf_output_handle handle;  // Its event is set while tracing is on.
  struct pt_stream* stream;          // Set along with handle.event.
};
static DEFINE_PER_CPU(struct pt_cpu, cpus);
static struct pmu pt_pmu;

#define SYSFS_FILE(group, file, ...)                                                         \
  static ssize_t group##_##file##_show(struct device* device, struct device_attribute* attr, \
                                       char* page) {                                         \
    return sysfs_emit(page, __VA_ARGS__);                                                    \
  }                                                                                          \
  static struct device_attribute group##_##file = __ATTR(file, 0444, group##_##file##_show, NULL);

// Address filters are not modelled, so none is offered.
#define CAPS(X)                                      \
  X(max_subleaf, 1)                                  \
  X(cr3_filtering, 1)                                \
  X(psb_cyc, timing)                                 \
  X(ip_filtering, 0)                                 \
  X(mtc, timing)                                     \
  X(ptwrite, 0)                                      \
  X(power_event_trace, 0)                            \
  X(event_trace, 0)                                  \
  X(tnt_disable, 0)                                  \
  X(topa_output, 1)                                  \
  X(topa_multiple_entries, 1)                        \
  X(single_range_output, 1)                          \
  X(output_subsys, 0)                                \
  X(payloads_lip, 0)                                 \
  X(num_address_ranges, 0)                           \
  X(mtc_periods, timing ? MTC_PERIODS : 0)           \
  X(cycle_thresholds, timing ? CYCLE_THRESHOLDS : 0) \
  X(psb_periods, timing ? PSB_PERIODS : 0)

// Listed whether or not the CPU has the feature.
#define FORMATS(X)       \
  X(pt, "0")             \
  X(cyc, "1")            \
  X(pwr_evt, "4")        \
  X(fup_on_ptw, "5")     \
  X(mtc, "9")            \
  X(tsc, "10")           \
  X(noretcomp, "11")     \
  X(ptw, "12")           \
  X(branch, "13")        \
  X(mtc_period, "14-17") \
  X(cyc_thresh, "19-22") \
  X(psb_period, "24-27") \
  X(event, "31")         \
  X(notnt, "55")

#define CAP_FILE(name, value) SYSFS_FILE(cap, name, "%x\n", value)
#define CAP_ENTRY(name, value) &cap_##name.attr,
#define FORMAT_FILE(name, bits) SYSFS_FILE(format, name, "config:" bits "\n")
#define FORMAT_ENTRY(name, bits) &format_##name.attr,

CAPS(CAP_FILE)
FORMATS(FORMAT_FILE)
SYSFS_FILE(clock, max_nonturbo_ratio, "%u\n", pt_nonturbo_ratio())
SYSFS_FILE(clock, tsc_art_ratio, "%u:2\n", timing ? 2 * PT_TSC_PER_CTC : 0)

static struct attribute* cap_files[] = {CAPS(CAP_ENTRY) NULL};
static struct attribute* format_files[] = {FORMATS(FORMAT_ENTRY) NULL};
static struct attribute* clock_files[] = {&clock_max_nonturbo_ratio.attr, &clock_tsc_art_ratio.attr,
                                          NULL};
static const struct attribute_group cap_group = {.name = "caps", .attrs = cap_files};
static const struct attribute_group format_group = {.name = "format", .attrs = format_files};
static const struct attribute_group clock_group = {.attrs = clock_files};
static const struct attribute_group* groups[] = {&cap_group, &format_group, &clock_group, NULL};

static bool field_in(u64 config, int offset, unsigned int bitmap) {
  return bitmap & BIT((config >> offset) & 0xf);
}

static bool config_valid(u64 config) {
  const u64 mtc_bits = RTIT_CTL_MTC_EN | RTIT_CTL_MTC_RANGE;
  // fup_on_ptw is ignored, not refused, on a CPU without PTWRITE.
  u64 known = RTIT_CTL_TRACEEN | RTIT_CTL_TSC_EN | RTIT_CTL_DISRETC | RTIT_CTL_BRANCH_EN |
              RTIT_CTL_FUP_ON_PTW;

  if (timing) known |= mtc_bits | RTIT_CTL_CYCLEACC | RTIT_CTL_CYC_THRESH | RTIT_CTL_PSB_FREQ;
  if (config & ~known) return false;
  if (config & mtc_bits && !field_in(config, RTIT_CTL_MTC_RANGE_OFFSET, MTC_PERIODS)) return false;
  if (!field_in(config, RTIT_CTL_CYC_THRESH_OFFSET, CYCLE_THRESHOLDS)) return false;
  if (!field_in(config, RTIT_CTL_PSB_FREQ_OFFSET, PSB_PERIODS)) return false;
  // Bit 0 ("pt") makes the branch bit count. Broadwell cannot trace without branches.
  if (config & RTIT_CTL_TRACEEN) return timing || config & RTIT_CTL_BRANCH_EN;
  return !(config & RTIT_CTL_BRANCH_EN);
}

static int pt_event_init(struct perf_event* event) {
  if (event->attr.type != pt_pmu.type) return -ENOENT;
  return config_valid(event->attr.config) ? 0 : -EINVAL;
}

static void* pt_setup_aux(struct perf_event* event, void** pages, int count, bool overwrite) {
  struct pt_stream* s = count ? kzalloc(sizeof(*s), GFP_KERNEL) : NULL;

  if (!s) return NULL;
  s->pages = pages;
  s->size = (unsigned long)count << PAGE_SHIFT;
  s->overwrite = overwrite;
  return s;
}

static void pt_free_aux(void* stream) { kfree(stream); }

// Outside overwrite mode: whether the reader has left too little room to go on.
static bool nearly_full(const struct pt_cpu* cpu) {
  const struct pt_stream* s = cpu->stream;

  return !s->overwrite && s->head - cpu->handle.head + 2 * PT_MAX_BURST > cpu->handle.size;
}

// Publishes the head. In overwrite mode that is an offset, which says nothing of laps.
static void end_output(struct pt_cpu* cpu) {
  struct pt_stream* s = cpu->stream;
  unsigned long size = s->head - cpu->handle.head;

  if (nearly_full(cpu)) {
    perf_aux_output_flag(&cpu->handle, PERF_AUX_FLAG_TRUNCATED);
    s->psb_owed = true;
  }
  if (s->overwrite) {
    cpu->handle.head = s->head & (s->size - 1);
    size = s->size;
  }
  cpu->stream = NULL;
  perf_aux_output_end(&cpu->handle, size);
}

static bool begin_output(struct pt_cpu* cpu, struct perf_event* event) {
  cpu->stream = perf_aux_output_begin(&cpu->handle, event);
  if (!cpu->stream) return false;
  cpu->stream->head = cpu->handle.head;
  if (!nearly_full(cpu)) return true;
  cpu->stream->in_user = false;
  end_output(cpu);
  return false;
}

static void pt_start(struct perf_event* event, int flags) {
  struct pt_cpu* cpu = this_cpu_ptr(&cpus);

  event->hw.state = PERF_HES_STOPPED;
  if (!begin_output(cpu, event)) return;
  event->hw.state = 0;
  pt_stream_start(cpu->stream, event->attr.config, !(event->attach_state & PERF_ATTACH_ITRACE));
  event->attach_state |= PERF_ATTACH_ITRACE;  // perf_event_itrace_started() is not exported.
}

static void pt_stop(struct perf_event* event, int flags) {
  struct pt_cpu* cpu = this_cpu_ptr(&cpus);

  event->hw.state = PERF_HES_STOPPED;
  if (cpu->handle.event != event) return;
  pt_stepper_leave(cpu->stream);
  pt_stream_stop(cpu->stream);
  end_output(cpu);
}

static int pt_add(struct perf_event* event, int flags) {
  if (this_cpu_ptr(&cpus)->handle.event) return -EBUSY;
  event->hw.state = PERF_HES_STOPPED;
  if (!(flags & PERF_EF_START)) return 0;
  pt_start(event, 0);
  return event->hw.state == PERF_HES_STOPPED ? -EINVAL : 0;
}

static void pt_read(struct perf_event* event) {}

struct pt_stream* pt_pmu_stream(void) {
  const struct pt_cpu* cpu = this_cpu_ptr(&cpus);

  if (!cpu->stream || cpu->handle.event->attr.exclude_user) return NULL;
  if ((cpu->stream->config & (RTIT_CTL_TRACEEN | RTIT_CTL_BRANCH_EN)) == RTIT_CTL_TRACEEN) {
    return NULL;
  }
  return cpu->stream;
}

void pt_pmu_poll(void) {
  struct pt_cpu* cpu = this_cpu_ptr(&cpus);
  struct perf_event* event = cpu->handle.event;

  if (cpu->stream->overwrite) return;
  if (nearly_full(cpu)) {
    pt_stop(event, PERF_EF_UPDATE);
  } else if (cpu->stream->head >= cpu->handle.wakeup) {
    end_output(cpu);
    if (!begin_output(cpu, event)) event->hw.state = PERF_HES_STOPPED;
  }
}

static struct pmu pt_pmu = {
    .module = THIS_MODULE,  // So /sys/module/pt_model/refcnt counts the open events.
    .capabilities = PERF_PMU_CAP_EXCLUSIVE | PERF_PMU_CAP_ITRACE,
    .attr_groups = groups,
    .task_ctx_nr = perf_sw_context,
    .event_init = pt_event_init,
    .add = pt_add,
    .del = pt_stop,
    .start = pt_start,
    .stop = pt_stop,
    .read = pt_read,
    .setup_aux = pt_setup_aux,
    .free_aux = pt_free_aux,
};

static int __init pt_model_init(void) {
  int error = pt_stepper_init();

  if (error) return error;
  error = perf_pmu_register(&pt_pmu, "intel_pt", -1);
  if (error) pt_stepper_exit();
  return error;
}

static void __exit pt_model_exit(void) {
  perf_pmu_unregister(&pt_pmu);
  pt_stepper_exit();
}

module_init(pt_model_init);
module_exit(pt_model_exit);
MODULE_DESCRIPTION("A model of Intel Processor Trace, for tests");
MODULE_LICENSE("GPL");
