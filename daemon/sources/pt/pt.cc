#include "daemon/sources/pt/pt.h"

#include "daemon/config/setting.h"
#include "daemon/sources/pt/psb.h"
#include "daemon/sources/pt/selection.h"
#include "lib/perf/ring.h"
#include "lib/probe/events.h"

namespace itrace {
namespace {

constexpr std::uint64_t kTraceStopRing = 4 * kPageSize;

class Pt final : public Source {
  GroupKind kind() const override { return GroupKind::kPt; }

  std::shared_ptr<SourceConfig> default_config() const override {
    return std::make_shared<PtConfig>(name(), 4 * kMiB);
  }

  Result<> check(const Abilities& abilities) const override {
    return abilities.pt ? Result<>{} : fail(abilities.pt.error());
  }

  // The trace, the switches that say whose it is, and the records of its stops.
  std::vector<RingDemand> rings(const SourceConfig& config) const override {
    // A switch costs the trace some 300 bytes, and their ring 96.
    return {{config.buffer_per_cpu, 64 * kKiB, true},
            {std::clamp(config.buffer_per_cpu / 4, 64 * kKiB, 4 * kMiB), 16 * kKiB, true},
            {kTraceStopRing, kTraceStopRing}};
  }

  void set_events(const SourceConfig& config, const Circumstances& given,
                  std::span<const RingDemand> granted, Layout::Part& part) const override {
    const bool cycles = dynamic_cast<const PtConfig&>(config).cycle_accurate;
    const PtPmu& pmu = *given.abilities.pt;
    part.spec =
        led_by_crashes({EventRole::kMain, pmu.attr(cycles), {}, kTraceStopRing, granted[0].bytes},
                       given.abilities, given.handled_signals);
    record_switches(part.spec[0], granted[1].bytes);
    if (cycles && !pmu.has_cycle_timing()) part.note = "this CPU has no cycle-accurate timing";
  }

  // It stops all CPUs before it copies any, and restarts each as soon as it is copied.
  void copy(RingCopy& copy) const override {
    const RingCopy::Means& means = copy.means();
    std::size_t room = 0;
    for (const RingCopy::Part& part : copy.parts()) {
      room += part.group->main().aux().size();
      part.group->drain_trace_stops();
    }
    copy.prepare_for_traces(room);

    const std::uint64_t stopped = means.clock.now();
    for (const RingCopy::Part& part : copy.parts()) part.group->main().disable();
    const std::uint64_t tsc = read_tsc();
    for (const RingCopy::Part& part : copy.parts()) {
      copy.copy_trace(part);
      const Group::TraceStop stop = part.group->drain_trace_stops();
      means.rings.resume(*part.group);
      part.ring->set_tsc(tsc);
      if (stop.origin.time != 0) part.ring->set_end_ns(stop.origin.time);
      part.ring->set_last_pid(stop.origin.pid);
      part.ring->set_last_tid(stop.origin.tid);
      part.ring->set_partial(stop.partial);
    }
    const std::uint64_t resumed = means.clock.now();
    copy.note_stop(resumed - stopped);
    means.losses.add(make_loss({name_of(kind()), {}, LossReason::kSnapshot, "stopped to be copied"},
                               stopped, resumed));

    for (const std::uint64_t word :
         means.abilities.pt->auxtrace_info(copy.parts().front().group->main().time_conversion()))
      copy.index().add_pt_info(word);
    for (const RingCopy::Part& part : copy.parts())
      copy.copy_records(part, PERF_RECORD_SWITCH_CPU_WIDE);
  }

  void select(HistoryBuilder& builder) const override { select_traces(builder); }

  // An estimate from a few PSBs.
  std::uint64_t history_start(const Group& group) const override {
    const std::uint64_t records_start = Source::history_start(group);
    const Bytes aux = group.main().aux();
    if (aux.empty() || !aux_wrapped(aux, 0)) return records_start;

    // The head is unknown while PT runs, so look at evenly spread places.
    constexpr std::size_t kWindow = 64 * kKiB;
    const TimeConversion time = group.main().time_conversion();
    std::uint64_t oldest = UINT64_MAX;
    for (std::size_t at = 0; at < aux.size(); at += std::max(aux.size() / 32, kPageSize)) {
      const std::string window{text_of(aux.subspan(at, std::min(kWindow, aux.size() - at)))};
      for (const SyncPoint& point : find_sync_points(bytes_of(window), time, read_tsc(), 1)) {
        if (point.time_ns >= group.opened_ns()) oldest = std::min(oldest, point.time_ns);
      }
    }
    return std::max(records_start, oldest);
  }
};

}  // namespace

Result<> PtConfig::set(const config::Setting& setting) {
  return config::assign(cycle_accurate, bool_value(setting));
}

const Source& pt_source() {
  static const Pt instance;
  return instance;
}

}  // namespace itrace
