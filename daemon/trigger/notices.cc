#include "daemon/trigger/notices.h"

#include <algorithm>
#include <csignal>

namespace itrace {

Notices read_notices(const std::vector<PerfEvent>& events, const Tracepoints& tracepoints) {
  Notices notices;
  std::string records;
  notices.end = events.front().peek(records);
  for_each_record(bytes_of(records), [&](Bytes record) {
    if (header_of(record).type == PERF_RECORD_LOST) notices.lost += body_of<LostBody>(record).count;
    if (header_of(record).type != PERF_RECORD_SAMPLE) return;
    const Origin origin = origin_of(record);
    const auto event = std::find_if(events.begin(), events.end(), [&](const PerfEvent& candidate) {
      return candidate.id() == origin.event_id;
    });
    const auto parts =
        event != events.end() ? parse_sample(event->spec().attr, record) : std::nullopt;
    if (!parts) return;
    const perf_event_attr& attr = event->spec().attr;
    const auto is = [&](const Result<Tracepoint>& tracepoint) {
      return tracepoint && attr.type == PERF_TYPE_TRACEPOINT && attr.config == tracepoint->id;
    };

    Incident& incident = notices.incidents.emplace_back();
    incident.time_ns = origin.time;
    if (is(tracepoints.oom_victim)) {
      // The sample is of whoever ran out of memory. The victim is named by one of its threads.
      incident.kind = TriggerKind::kOom;
      incident.tid = tracepoints.oom_victim->field<std::int32_t>(parts->raw, "pid");
      incident.signal = SIGKILL;
      return;
    }
    incident.pid = origin.pid;
    incident.tid = origin.tid;
    incident.cpu = static_cast<int>(origin.cpu);
    incident.cgroup_id = parts->cgroup_id;
    incident.registers_abi = parts->registers_abi;
    incident.registers = text_of(parts->registers);
    incident.stack = text_of(parts->stack);
    if (attr.type != PERF_TYPE_TRACEPOINT) incident.kind = TriggerKind::kFunction;
    if (!is(tracepoints.signal_deliver)) return;
    incident.signal = tracepoints.signal_deliver->field<int>(parts->raw, "sig");
    incident.signal_code = tracepoints.signal_deliver->field<int>(parts->raw, "code");
    incident.handled =
        tracepoints.signal_deliver->field<std::uint64_t>(parts->raw, "sa_handler") != 0;
    incident.may_survive = incident.handled;
  });
  return notices;
}

}  // namespace itrace
