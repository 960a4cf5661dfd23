#include "lib/decode/sources/perf_fields.h"

#include <fmt/core.h>

#include <array>
#include <bit>

#include "lib/base/units.h"

namespace itrace::decode {
namespace {

constexpr std::size_t kWord = sizeof(std::uint64_t);
constexpr std::uint64_t kTrailerFields = PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID |
                                         PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU |
                                         PERF_SAMPLE_IDENTIFIER;
// Newer than the kernel headers that we build with.
constexpr std::uint64_t kFormatLost = 1 << 4;
constexpr std::uint64_t kBranchCounters = 1 << 19;

std::size_t count(std::uint64_t bits, std::uint64_t mask) {
  return static_cast<std::size_t>(std::popcount(bits & mask));
}

void skip_counter_values(FieldReader& fields, std::uint64_t format) {
  const std::uint64_t counters =
      (format & PERF_FORMAT_GROUP) != 0 ? fields.next<std::uint64_t>() : 1;
  fields.take(count(format, PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING),
              kWord);
  fields.take(counters, kWord * (1 + count(format, PERF_FORMAT_ID | kFormatLost)));
}

void skip_branch_stack(FieldReader& fields, std::uint64_t branch_type) {
  const auto branches = fields.next<std::uint64_t>();
  fields.take(count(branch_type, PERF_SAMPLE_BRANCH_HW_INDEX), kWord);
  fields.take(branches, kWord * (3 + count(branch_type, kBranchCounters)));
}

}  // namespace

std::uint64_t event_id_of(const PerfRecord& record, const perf_event_attr& attr) {
  const std::uint64_t type = attr.sample_type;
  const bool identifier = (type & PERF_SAMPLE_IDENTIFIER) != 0;
  if (!identifier && (type & PERF_SAMPLE_ID) == 0) return 0;
  if (record.type == PERF_RECORD_SAMPLE) {
    const std::size_t before =
        count(type, PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR);
    return load<std::uint64_t>(record.body, identifier ? 0 : before * kWord);
  }
  if (attr.sample_id_all == 0) return 0;
  const std::size_t after = identifier ? 0 : count(type, PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU);
  return load<std::uint64_t>(record.body, record.body.size() - (after + 1) * kWord);
}

Origin origin_of(const PerfRecord& record, const perf_event_attr& attr) {
  const std::uint64_t type = attr.sample_type;
  const bool sample = record.type == PERF_RECORD_SAMPLE;
  const std::size_t trailer = count(type, kTrailerFields) * kWord;
  if (!sample && (attr.sample_id_all == 0 || trailer > record.body.size())) return {};

  FieldReader fields{sample ? record.body : record.body.last(trailer)};
  Origin origin;
  if (sample) fields.take(count(type, PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP), kWord);
  if ((type & PERF_SAMPLE_TID) != 0) origin.task = fields.next<TaskId>();
  if ((type & PERF_SAMPLE_TIME) != 0) origin.time = fields.next<Time>();
  if (origin.time == kForever) origin.time = 0;
  if (sample) fields.take(count(type, PERF_SAMPLE_ADDR), kWord);
  fields.take(count(type, PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID), kWord);
  if ((type & PERF_SAMPLE_CPU) != 0) origin.cpu = fields.next<std::int32_t>();
  if (origin.cpu < 0 || origin.cpu >= kMaxCpus) origin.cpu = -1;
  return origin;
}

bool read_sample(const PerfRecord& record, const perf_event_attr& attr, Sample& sample) {
  const std::uint64_t type = attr.sample_type;
  const auto has = [type](std::uint64_t field) { return (type & field) != 0; };
  const unsigned mode = record.misc & PERF_RECORD_MISC_CPUMODE_MASK;
  sample.in_kernel = mode == PERF_RECORD_MISC_KERNEL || mode == PERF_RECORD_MISC_GUEST_KERNEL;
  sample.period = attr.freq != 0 ? 0 : attr.sample_period;

  FieldReader fields{record.body};
  fields.take(count(type, PERF_SAMPLE_IDENTIFIER), kWord);
  if (has(PERF_SAMPLE_IP)) sample.ip = fields.next<std::uint64_t>();
  fields.take(count(type, PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR | PERF_SAMPLE_ID |
                              PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU),
              kWord);
  if (has(PERF_SAMPLE_PERIOD)) sample.period = fields.next<std::uint64_t>();
  if (has(PERF_SAMPLE_READ)) skip_counter_values(fields, attr.read_format);
  if (has(PERF_SAMPLE_CALLCHAIN))
    sample.callchain = fields.take(fields.next<std::uint64_t>(), kWord);
  if (has(PERF_SAMPLE_RAW)) fields.take(fields.next<std::uint32_t>());
  if (has(PERF_SAMPLE_BRANCH_STACK)) skip_branch_stack(fields, attr.branch_sample_type);
  if (has(PERF_SAMPLE_REGS_USER)) {
    sample.register_abi = static_cast<std::uint8_t>(fields.next<std::uint64_t>());
    if (sample.register_abi != PERF_SAMPLE_REGS_ABI_NONE) {
      sample.user_registers = fields.take(count(attr.sample_regs_user, ~std::uint64_t{0}), kWord);
    }
  }
  if (has(PERF_SAMPLE_STACK_USER)) {
    const Bytes stack = fields.take(fields.next<std::uint64_t>());
    const std::uint64_t used = stack.empty() ? 0 : fields.next<std::uint64_t>();
    sample.user_stack = stack.first(std::min<std::uint64_t>(used, stack.size()));
  }
  return fields.ok();
}

Switch read_switch(const PerfRecord& record, const Origin& origin) {
  Switch change;
  change.time = origin.time.value_or(0);
  change.cpu = origin.cpu;
  change.task = origin.task;
  change.out = (record.misc & PERF_RECORD_MISC_SWITCH_OUT) != 0;
  change.preempted = (record.misc & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT) != 0;
  if (record.type == PERF_RECORD_SWITCH_CPU_WIDE) change.other = load<TaskId>(record.body, 0);
  return change;
}

std::string default_event_name(const perf_event_attr& attr) {
  constexpr std::array kHardware{"cycles",       "instructions", "cache-references",
                                 "cache-misses", "branches",     "branch-misses"};
  constexpr std::array kSoftware{
      "cpu-clock",    "task-clock",   "page-faults",      "context-switches", "cpu-migrations",
      "minor-faults", "major-faults", "alignment-faults", "emulation-faults", "dummy"};
  if (attr.type == PERF_TYPE_HARDWARE && attr.config < kHardware.size()) {
    return kHardware[attr.config];
  }
  if (attr.type == PERF_TYPE_SOFTWARE && attr.config < kSoftware.size()) {
    return kSoftware[attr.config];
  }
  return fmt::format("event {}:{:#x}", attr.type, attr.config);
}

}  // namespace itrace::decode
