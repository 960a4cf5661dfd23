#include "daemon/sources/waits/waits.h"

#include "daemon/config/setting.h"
#include "daemon/snapshot/made_samples.h"
#include "daemon/sources/waits/records.h"

namespace itrace {
namespace {

using namespace std::chrono_literals;

class Waits final : public Source {
  GroupKind kind() const override { return GroupKind::kWaits; }

  std::shared_ptr<SourceConfig> default_config() const override {
    return std::make_shared<WaitsConfig>(name(), 2 * kMiB);
  }

  Result<> check(const Abilities& abilities) const override { return abilities.bpf_waits; }

  std::vector<RingDemand> rings(const SourceConfig& config) const override {
    return {{config.buffer_per_cpu, 32 * kKiB, true}};
  }

  void set_events(const SourceConfig& /*config*/, const Circumstances& /*given*/,
                  std::span<const RingDemand> granted, Layout::Part& part) const override {
    part.spec = {bpf_history_spec(granted[0].bytes)};
  }

  void copy(RingPart& part) const override { part.copy_records(PERF_RECORD_SAMPLE); }

  // The two sides of a wait may be on different CPUs, so the wakers go first.
  void select(HistoryBuilder& builder) const override {
    const Capture& capture = *builder.input.rest;
    const std::vector<const CopiedRing*> rings = builder.rings(capture, kind());
    const std::size_t first_coverage = builder.history.coverage.size();
    for (const CopiedRing* ring : rings) {
      builder.cover_records(*ring);
      learn_runtimes(*ring, builder);
    }
    std::map<std::pair<std::int32_t, std::uint64_t>, std::uint64_t> waker_times;
    for (const wait_kind side : {kWaitWaker, kWaitSleeper}) {
      for (std::size_t index = 0; index < rings.size(); ++index) {
        v1::Coverage* coverage = &builder.history.coverage[first_coverage + index];
        const perf_event_attr attr = attr_from(rings[index]->attr());
        for_each_record(capture.bytes(rings[index]->records()), [&](Bytes sample) {
          const Origin origin = origin_of(sample);
          const auto parts = parse_sample(attr, sample);
          if (!parts || origin.time < builder.cutoff() ||
              load<wait_head>(parts->raw, 0).kind != side)
            return;
          auto record = WaitRecord::read(parts->raw, origin.time, origin.cpu);
          if (!record) return;
          if (side == kWaitSleeper) {
            record->waiting.wait.set_waker_time_ns(
                waker_times[{origin.tid, record->head.woken_ns}]);
            add_waiting(builder, MadeEvent::kWait, record->waiting, coverage);
          } else if (add_waiting(builder, MadeEvent::kWaker, record->waiting, coverage)) {
            waker_times[{record->head.other_tid, record->head.woken_ns}] = origin.time;
          }
        });
      }
    }
  }
};

}  // namespace

Result<> WaitsConfig::set(const config::Setting& setting) {
  return config::assign(min_duration, config::duration_value(setting, 10us, 1h));
}

const Source& waits_source() {
  static const Waits instance;
  return instance;
}

}  // namespace itrace
