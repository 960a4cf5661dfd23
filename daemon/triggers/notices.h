// The rings through which the kernel reports signals, OOM kills and function entries.
#pragma once

#include "daemon/rings/layout.h"
#include "daemon/triggers/incident.h"

namespace itrace {

const RingKind& notice_rings();
const RingKind& handled_signal_rings();

// One sample. It is valid during the call that is given it.
struct Notice {
  bool is_of(const Result<Tracepoint>& tracepoint) const {
    return tracepoint && attr.type == PERF_TYPE_TRACEPOINT && attr.config == tracepoint->id;
  }
  // One that is about the sampled thread, with its registers and stack.
  Incident incident(TriggerKind kind) const;

  const perf_event_attr& attr;
  Origin origin;
  SampleParts parts;
};

struct NoticesRead {
  std::uint64_t lost = 0;
  std::uint64_t end = 0;  // The ring's tail once these are dealt with. Reading does not move it.
};

// `events` write into the first one's ring.
NoticesRead read_notices(const std::vector<PerfEvent>& events,
                         const std::function<void(const Notice&)>& visit);

}  // namespace itrace
