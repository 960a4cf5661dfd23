#include "lib/perf/fields.h"

#include <fmt/core.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>

#include "lib/base/units.h"

namespace itrace::decode {
namespace {

constexpr std::size_t kWord = sizeof(std::uint64_t);
constexpr std::size_t kBuildIdSize = 20;
constexpr std::uint64_t kTrailerFields = PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID |
                                         PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU |
                                         PERF_SAMPLE_IDENTIFIER;
}  // namespace

std::uint64_t event_id_of(const PerfRecord& record, const perf_event_attr& attr) {
  const std::uint64_t type = attr.sample_type;
  const bool identifier = (type & PERF_SAMPLE_IDENTIFIER) != 0;
  if (!identifier && (type & PERF_SAMPLE_ID) == 0) return 0;
  if (record.type == PERF_RECORD_SAMPLE) {
    const std::size_t before =
        count_fields(type, PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR);
    return load<std::uint64_t>(record.body, identifier ? 0 : before * kWord);
  }
  if (attr.sample_id_all == 0) return 0;
  const std::size_t after =
      identifier ? 0 : count_fields(type, PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU);
  return load<std::uint64_t>(record.body, record.body.size() - (after + 1) * kWord);
}

Origin origin_of(const PerfRecord& record, const perf_event_attr& attr) {
  const std::uint64_t type = attr.sample_type;
  const bool sample = record.type == PERF_RECORD_SAMPLE;
  const std::size_t trailer = count_fields(type, kTrailerFields) * kWord;
  if (!sample && (attr.sample_id_all == 0 || trailer > record.body.size())) return {};

  FieldReader fields{sample ? record.body : record.body.last(trailer)};
  Origin origin;
  if (sample) fields.take(count_fields(type, PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP), kWord);
  if ((type & PERF_SAMPLE_TID) != 0) origin.task = fields.next<TaskId>();
  if ((type & PERF_SAMPLE_TIME) != 0) origin.time = fields.next<std::uint64_t>();
  if (origin.time == UINT64_MAX) origin.time = 0;
  if (sample) fields.take(count_fields(type, PERF_SAMPLE_ADDR), kWord);
  fields.take(count_fields(type, PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID), kWord);
  if ((type & PERF_SAMPLE_CPU) != 0) origin.cpu = fields.next<std::int32_t>();
  if (origin.cpu < 0 || origin.cpu >= kMaxCpus) origin.cpu = -1;
  return origin;
}

std::optional<MappingRecord> read_mapping(const PerfRecord& record) {
  FieldReader fields{record.body};
  MappingRecord mapping{
      fields.next<MmapBody>(), (record.misc & PERF_RECORD_MISC_MMAP_DATA) == 0, 0, {}, {}};
  if (record.type == PERF_RECORD_MMAP2) {
    const Bytes identity = fields.take(4 + kBuildIdSize);
    if ((record.misc & PERF_RECORD_MISC_MMAP_BUILD_ID) == 0) {
      mapping.inode = load<std::uint64_t>(identity, 8);
    } else if (fields.ok()) {
      mapping.build_id = identity.subspan(4, std::min<std::size_t>(identity[0], kBuildIdSize));
    }
    const auto [protection, flags] = fields.next<std::array<std::uint32_t, 2>>();
    // Early kernels left the protection zero.
    if (protection != 0) mapping.executable = (protection & PROT_EXEC) != 0;
  }
  if (!fields.ok()) return std::nullopt;
  mapping.path = load_string(fields.rest(), 0);
  return mapping;
}

std::optional<std::pair<Bytes, std::string_view>> read_build_id(const PerfRecord& record) {
  FieldReader fields{record.body};
  fields.next<std::int32_t>();  // The pid.
  Bytes id = fields.take(kBuildIdSize);
  const auto size = static_cast<std::uint8_t>(fields.next<std::uint32_t>());
  if (!fields.ok()) return std::nullopt;
  if ((record.misc & kBuildIdHasSize) != 0 && size < id.size()) id = id.first(size);
  return std::pair{id, load_string(fields.rest(), 0)};
}

std::optional<std::pair<std::uint64_t, std::string_view>> read_event_name(
    const PerfRecord& record) {
  constexpr std::uint64_t kUpdateName = 2;
  FieldReader fields{record.body};
  if (fields.next<std::uint64_t>() != kUpdateName) return std::nullopt;
  const auto id = fields.next<std::uint64_t>();
  return std::pair{id, load_string(fields.rest(), 0)};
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
