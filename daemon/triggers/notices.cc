#include "daemon/triggers/notices.h"

#include <algorithm>
#include <bit>
#include "lib/probe/events.h"

namespace itrace {
namespace {

// A notice takes 33 KiB. Many programs may crash at once, and on a small machine all on one CPU.
constexpr std::uint64_t kAllRings = 16 * kMiB;
constexpr std::uint64_t kModestRing = 512 * kKiB;
constexpr std::uint64_t kLargestRing = 4 * kMiB;

// A leader that has fired is deaf, so the daemon hears of signals through events of their own.
GroupSpec signal_notice_spec(const Abilities& abilities, std::uint64_t ring_bytes, bool handled) {
  if (abilities.bpf_notices)
    return {notice_spec(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_BPF_OUTPUT, ring_bytes,
                        abilities.cgroup_ids)};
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
  explicit NoticeRings(GroupKind kind) : kind_(kind) {}

  GroupKind kind() const override { return kind_; }
  Result<Wish> wish(const Circumstances& given) const override {
    if (!given.abilities.tracepoints.signal_deliver ||
        (kind_ == GroupKind::kHandled && !given.handled_signals) ||
        (kind_ == GroupKind::kRepeats && !given.abilities.bpf_notices))
      return Wish{};
    const std::uint64_t share = std::bit_floor(kAllRings / given.cpus.present.size());
    return Wish{given.cpus.present,
                {{.bytes = std::clamp(share, kModestRing, kLargestRing),
                  .smallest = 32 * kKiB,
                  .modest = kModestRing}}};
  }
  void specify(const Circumstances& given, std::span<const RingDemand> granted,
               Layout::Part& part) const override {
    part.spec = signal_notice_spec(given.abilities, granted[0].bytes, kind_ == GroupKind::kHandled);
    for (EventSpec& spec : part.spec) {
      if (given.abilities.lost_counts) spec.attr.read_format = PERF_FORMAT_LOST;
    }
  }

 private:
  GroupKind kind_;
};

Result<> connect_crash_rings(const RingSet& rings, const BpfPrograms& programs) {
  ITRACE_CHECK(programs.connect("notice_rings", rings.bpf_outputs(GroupKind::kNotices)));
  return programs.connect("repeat_rings", rings.bpf_outputs(GroupKind::kRepeats));
}

}  // namespace

const RingKind& notice_rings() {
  static const NoticeRings instance{GroupKind::kNotices};
  return instance;
}

const RingKind& repeat_rings() {
  static const NoticeRings instance{GroupKind::kRepeats};
  return instance;
}

const RingKind& handled_signal_rings() {
  static const NoticeRings instance{GroupKind::kHandled};
  return instance;
}

Result<> connect_notices(const RingSet& rings, const BpfWatch& watch) {
  ITRACE_CHECK(connect_crash_rings(rings, watch));
  return watch.connect("handled_rings", rings.bpf_outputs(GroupKind::kHandled));
}

Result<> connect_death_watch(const RingSet& rings, const BpfPrograms& watch) {
  ITRACE_CHECK(connect_crash_rings(rings, watch));
  return watch.connect("last_rings", rings.bpf_outputs(GroupKind::kThreads));
}

bool may_be_silenced(const RingSet& rings, const Tracepoint& tracepoint) {
  for (const Group* group : rings.groups()) {
    for (const PerfEvent& event : group->events()) {
      const perf_event_attr& attr = event.spec().attr;
      if (attr.type == PERF_TYPE_TRACEPOINT && attr.config == tracepoint.id)
        return event.count_programs() != 0;
    }
  }
  return false;
}

std::optional<crash_report> Notice::report() const {
  return is_bpf_output(attr) ? std::optional{load<crash_report>(parts.raw, 0)} : std::nullopt;
}

std::optional<Notice> notice_in(const std::vector<PerfEvent>& events, Bytes record) {
  if (header_of(record).type != PERF_RECORD_SAMPLE) return std::nullopt;
  const Origin origin = origin_of(record);
  const auto event = std::find_if(events.begin(), events.end(), [&](const PerfEvent& candidate) {
    return candidate.id() == origin.event_id;
  });
  if (event == events.end()) return std::nullopt;
  const auto parts = parse_sample(event->spec().attr, record);
  if (!parts) return std::nullopt;
  return Notice{event->spec().attr, origin, *parts};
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
    if (const auto notice = notice_in(events, record)) visit(*notice);
  });
  return read;
}

}  // namespace itrace
