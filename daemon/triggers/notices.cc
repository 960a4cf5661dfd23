#include "daemon/triggers/notices.h"

#include <algorithm>
#include "lib/probe/events.h"

namespace itrace {
namespace {

// A leader that has fired is deaf, so the daemon hears of signals through events of their own.
GroupSpec signal_notice_spec(const Abilities& abilities, std::uint64_t ring_bytes, bool handled) {
  const Tracepoints& tracepoints = abilities.tracepoints;
  GroupSpec spec{notice_spec(PERF_TYPE_TRACEPOINT, tracepoints.signal_deliver->id, ring_bytes,
                             abilities.cgroup_ids)};
  spec[0].filter = handled ? handled_filter() : fatal_filter();
  if (!handled && tracepoints.oom_victim) {
    spec.push_back({EventRole::kRedirected,
                    base_attr(PERF_TYPE_TRACEPOINT, tracepoints.oom_victim->id),
                    {},
                    0,
                    0});
    spec[1].attr.sample_type |= PERF_SAMPLE_RAW;
    spec[1].attr.wakeup_events = 1;
  }
  return spec;
}

class NoticeRings final : public RingKind {
 public:
  explicit NoticeRings(bool handled) : handled_(handled) {}

  GroupKind kind() const override { return handled_ ? GroupKind::kHandled : GroupKind::kNotices; }
  Result<Wish> wish(const Circumstances& given) const override {
    if (!given.abilities.tracepoints.signal_deliver || (handled_ && !given.handled_signals))
      return Wish{};
    return Wish{given.cpus.present, {{512 * kKiB, 32 * kKiB}}};
  }
  void specify(const Circumstances& given, std::span<const RingDemand> granted,
               Layout::Part& part) const override {
    part.spec = signal_notice_spec(given.abilities, granted[0].bytes, handled_);
  }

 private:
  bool handled_;
};

}  // namespace

const RingKind& notice_rings() {
  static const NoticeRings instance{false};
  return instance;
}

const RingKind& handled_signal_rings() {
  static const NoticeRings instance{true};
  return instance;
}

Incident Notice::incident(TriggerKind kind) const {
  Incident incident;
  incident.kind = kind;
  incident.subject = CaughtThread{origin.pid, origin.tid, parts.cgroup_id};
  incident.time_ns = origin.time;
  incident.cpu = static_cast<int>(origin.cpu);
  incident.registers_abi = parts.registers_abi;
  incident.registers = text_of(parts.registers);
  incident.stack = text_of(parts.stack);
  return incident;
}

NoticesRead read_notices(const std::vector<PerfEvent>& events,
                         const std::function<void(const Notice&)>& visit) {
  NoticesRead read;
  std::string records;
  read.end = events.front().peek(records);
  for_each_record(bytes_of(records), [&](Bytes record) {
    if (header_of(record).type == PERF_RECORD_LOST) read.lost += body_of<LostBody>(record).count;
    if (header_of(record).type != PERF_RECORD_SAMPLE) return;
    const Origin origin = origin_of(record);
    const auto event = std::find_if(events.begin(), events.end(), [&](const PerfEvent& candidate) {
      return candidate.id() == origin.event_id;
    });
    if (event == events.end()) return;
    if (const auto parts = parse_sample(event->spec().attr, record))
      visit({event->spec().attr, origin, *parts});
  });
  return read;
}

}  // namespace itrace
