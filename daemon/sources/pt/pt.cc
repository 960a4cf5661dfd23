#include "daemon/sources/pt/pt.h"

#include <algorithm>

#include "daemon/config/setting.h"
#include "daemon/sources/pt/psb.h"
#include "daemon/sources/pt/selection.h"
#include "lib/perf/ring.h"
#include "lib/probe/events.h"

namespace itrace {
namespace {

constexpr std::uint64_t kTraceStopRing = 4 * kPageSize;
// CPUs write a PSB this often at least.
constexpr std::size_t kPsbWindow = 64 * kKiB;

// The time of the first PSB after a place in the ring.
std::optional<std::uint64_t> time_after(const PerfEvent& event, std::uint64_t place) {
  std::string window;
  read_forward(event.aux(), place, place + kPsbWindow, window);
  const auto points = find_sync_points(bytes_of(window), event.time_conversion(), read_tsc(), 1);
  return points.empty() ? std::nullopt : std::optional{points[0].time_ns};
}

// Holds the trace if nobody has yet, and notes how it ends.
void stop(RingPart& part) {
  Gate& gate = *part.group.gate();
  if (part.holds.empty()) part.holds.push_back(gate.hold());
  const Gate::Stop last = gate.last_stop();
  if (last.origin.time != 0) part.ring.set_end_ns(last.origin.time);
  part.ring.set_last_pid(last.origin.pid);
  part.ring.set_last_tid(last.origin.tid);
  part.ring.set_partial(last.partial);
  part.ring.set_tsc(read_tsc());
  *part.ring.mutable_gaps() = gate.gaps();
}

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

  void describe(const Group& group, const Abilities& abilities,
                state::Capture& index) const override {
    for (const std::uint64_t word : abilities.pt->auxtrace_info(group.main().time_conversion()))
      index.add_pt_info(word);
  }

  bool may_concern(RingPart& part, const PidSet& pids) const override {
    // A thread may have run between two gaps with no switch, and is then named only by the second.
    const auto ran_since = [&](const state::TraceGaps& gaps, std::uint64_t since_ns) {
      return std::any_of(gaps.gaps().begin(), gaps.gaps().end(),
                         [&](const auto& gap) {
                           return gap.start_ns() >= since_ns && pids.contains(gap.pid());
                         }) ||
             part.search_records(pids, since_ns);
    };
    const Gate& gate = *part.group.gate();
    if (part.holds.empty() && gate.knows_who_runs() && !ran_since(gate.gaps(), 0)) return false;
    // The switches reach much further back than the trace, whose start shows once it is stopped.
    stop(part);
    const PerfEvent& event = part.group.main();
    std::uint64_t start = 0;
    part.ring.set_trace_wrapped(aux_wrapped(event.aux(), event.aux_head()));
    if (part.ring.trace_wrapped()) start = time_after(event, event.aux_head()).value_or(0);
    if (start > part.ring.end_ns()) start = 0;  // A guest's time.
    return pids.contains(part.ring.last_pid()) || ran_since(part.ring.gaps(), start);
  }

  void copy(RingPart& part) const override {
    stop(part);
    part.copy_trace();
    part.copy_records(PERF_RECORD_SWITCH_CPU_WIDE);
  }

  void select(HistoryBuilder& builder) const override { select_traces(builder); }

  // An estimate from a few PSBs.
  std::uint64_t history_start(const Group& group) const override {
    const std::uint64_t records_start = Source::history_start(group);
    const Bytes aux = group.main().aux();
    if (aux.empty() || !aux_wrapped(aux, 0)) return records_start;

    // The head is unknown while PT runs, so look at evenly spread places.
    std::uint64_t oldest = UINT64_MAX;
    for (std::size_t at = 0; at < aux.size(); at += std::max(aux.size() / 32, kPageSize)) {
      const std::uint64_t time = time_after(group.main(), at).value_or(0);
      if (time >= group.opened_ns()) oldest = std::min(oldest, time);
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
