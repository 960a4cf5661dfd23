// The rings through which the kernel reports signals, OOM kills and function entries.
#pragma once

#include "daemon/bpf/reports.h"
#include "daemon/bpf/watch.h"
#include "daemon/rings/layout.h"
#include "daemon/rings/ring_set.h"
#include "daemon/triggers/incident.h"

namespace itrace {

const RingKind& notice_rings();
const RingKind& repeat_rings();
const RingKind& handled_signal_rings();
// Gives the watch the rings that there are now.
Result<> connect_notices(const RingSet& rings, const BpfWatch& watch);
Result<> connect_death_watch(const RingSet& rings, const BpfPrograms& watch);
// Whether another tool has a BPF program on a tracepoint that the rings listen to. Such a program
// can drop the hits for every event on it.
bool may_be_silenced(const RingSet& rings, const Tracepoint& tracepoint);

// One sample. It is valid during the call that is given it.
struct Notice {
  bool is_of(const Result<Tracepoint>& tracepoint) const {
    return tracepoint && attr.type == PERF_TYPE_TRACEPOINT && attr.config == tracepoint->id;
  }
  // Null unless the BPF watch wrote it.
  std::optional<crash_report> report() const;
  // One that is about the sampled thread, with its registers and stack.
  Incident incident(TriggerKind kind) const;

  const perf_event_attr& attr;
  Origin origin;
  SampleParts parts;
};

struct NoticesRead {
  std::uint64_t lost = 0;  // As the records say, which they do only once there is room again.
  std::uint64_t end = 0;   // The ring's tail once these are dealt with. Reading does not move it.
};

// For both, `events` write into the first one's ring.
std::optional<Notice> notice_in(const std::vector<PerfEvent>& events, Bytes record);
NoticesRead read_notices(const std::vector<PerfEvent>& events,
                         const std::function<void(const Notice&)>& visit);

}  // namespace itrace
