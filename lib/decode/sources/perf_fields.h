// The fields of perf's records, whose layout each event's attr decides.
#pragma once

#include <linux/perf_event.h>

#include <optional>

#include "lib/decode/recording.h"
#include "lib/decode/sources/builder.h"
#include "lib/decode/sources/perf_file.h"

namespace itrace::decode {

// Who made a record, when and where, as far as it says.
struct Origin {
  TaskId task;
  std::optional<Time> time;
  std::int32_t cpu = -1;
};

// The id of the event that made a record of the kernel's, or zero. All events of a file agree on
// where it is, so `attr` may be any one's.
std::uint64_t event_id_of(const PerfRecord& record, const perf_event_attr& attr);

Origin origin_of(const PerfRecord& record, const perf_event_attr& attr);

// Fills in everything but the time, thread, event and CPU. False if the record is too short.
bool read_sample(const PerfRecord& record, const perf_event_attr& attr, Sample& sample);

// For a SWITCH or SWITCH_CPU_WIDE record.
Switch read_switch(const PerfRecord& record, const Origin& origin);

// What the event would be called by perf, for a file that does not say.
std::string default_event_name(const perf_event_attr& attr);

}  // namespace itrace::decode
