// The fields of perf's records, whose layout each event's attr decides.
#pragma once

#include <linux/perf_event.h>

#include <optional>

#include "lib/perf/file_reader.h"

namespace itrace::decode {

struct TaskId {
  std::int32_t pid = -1;
  std::int32_t tid = -1;
};

struct Switch {
  std::uint64_t time = 0;
  std::int32_t cpu = -1;
  TaskId task;
  bool out = false;
  bool preempted = false;
  // Who runs next, or ran before. Only CPU-wide records say.
  std::optional<TaskId> other;
};

// Who made a record, when and where, as far as it says.
struct Origin {
  TaskId task;
  std::optional<std::uint64_t> time;
  std::int32_t cpu = -1;
};

// The id of the event that made a record of the kernel's, or zero. All events of a file agree on
// where it is, so `attr` may be any one's.
std::uint64_t event_id_of(const PerfRecord& record, const perf_event_attr& attr);

Origin origin_of(const PerfRecord& record, const perf_event_attr& attr);

struct MappingRecord {
  MmapBody place;
  bool executable = false;
  std::uint64_t inode = 0;
  Bytes build_id;
  std::string_view path;
};
// For an MMAP or MMAP2 record. Null if it is too short.
std::optional<MappingRecord> read_mapping(const PerfRecord& record);

// These give a build id with its path, and an event's id with its new name.
std::optional<std::pair<Bytes, std::string_view>> read_build_id(const PerfRecord& record);
std::optional<std::pair<std::uint64_t, std::string_view>> read_event_name(const PerfRecord& record);

// For a SWITCH or SWITCH_CPU_WIDE record.
Switch read_switch(const PerfRecord& record, const Origin& origin);

// What the event would be called by perf, for a file that does not say.
std::string default_event_name(const perf_event_attr& attr);

}  // namespace itrace::decode
