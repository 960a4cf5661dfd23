#include "lib/perf/bare_copy.h"

#include <deque>
#include <map>

#include "lib/perf/fields.h"
#include "lib/perf/file_reader.h"

namespace itrace {
namespace {

using decode::PerfFile;
using decode::PerfRecord;

struct BareSample {
  SampleHead head;
  std::uint64_t period;
};

perf_event_attr bare_attr(const perf_event_attr& attr) {
  const bool is_trace = attr.type >= PERF_TYPE_MAX;
  perf_event_attr bare = is_trace ? base_attr(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY)
                                  : base_attr(attr.type, attr.config);
  // Without its format, perf cannot read a tracepoint.
  if (attr.type == PERF_TYPE_TRACEPOINT)
    bare = base_attr(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_BPF_OUTPUT);
  bare.sample_type |= PERF_SAMPLE_PERIOD;
  bare.context_switch = attr.context_switch;
  return bare;
}

bool is_kept_whole(const PerfRecord& record) {
  switch (record.type) {
    case PERF_RECORD_COMM:
    case PERF_RECORD_FORK:
    case PERF_RECORD_EXIT:
    case PERF_RECORD_SWITCH_CPU_WIDE:
      return true;
    case PERF_RECORD_MMAP2: {
      const auto mapping = decode::read_mapping(record);
      return mapping && mapping->executable &&
             (record.misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_USER;
    }
    default:
      return false;
  }
}

}  // namespace

Result<std::uint64_t> write_bare_copy(Bytes file, const PerfFileWriter::Host& host, int fd) {
  ITRACE_TRY(original, PerfFile::parse(file));
  PerfFileWriter copy;
  copy.host = host;
  std::map<std::uint64_t, const perf_event_attr*> attrs;
  for (const PerfFile::Event& event : original.events) {
    if ((event.attr.sample_type & kCommonSampleType) != kCommonSampleType)
      return fail(EBADMSG, "its perf.data was not written by itraced");
    PerfFileWriter::Event& kept =
        copy.events.emplace_back(PerfFileWriter::Event{event.name, bare_attr(event.attr), {}});
    for (FieldReader ids{event.ids}; !ids.rest().empty();)
      attrs[kept.ids.emplace_back(ids.next<std::uint64_t>())] = &event.attr;
  }
  std::deque<BareSample> samples;
  const auto visit = [&](const PerfRecord& record) {
    const Bytes whole{record.header(), record.body.data() + record.body.size()};
    if (is_kept_whole(record)) copy.records.push_back({.bytes = whole});
    if (record.type == PERF_RECORD_SWITCH_CPU_WIDE)
      copy.switch_event_id = origin_of(whole).event_id;
    if (record.type != PERF_RECORD_SAMPLE) return true;
    auto head = load<SampleHead>(whole, 0);
    const auto attr = attrs.find(head.event_id);
    const auto parts = attr != attrs.end() ? parse_sample(*attr->second, whole) : std::nullopt;
    if (!parts) return true;
    head.header.size = sizeof(BareSample);
    head.ip = 0;
    head.reserved = 0;
    const std::uint64_t usual = attr->second->freq != 0 ? 0 : attr->second->sample_period;
    samples.push_back({head, parts->period.value_or(usual)});
    copy.records.push_back({.bytes = object_bytes(samples.back())});
    return true;
  };
  for (const Bytes records : original.records) decode::for_each_record(records, visit);
  ITRACE_CHECK(copy.write(fd));
  return copy.size();
}

}  // namespace itrace
