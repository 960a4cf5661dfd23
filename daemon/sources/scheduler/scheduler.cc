#include "daemon/sources/scheduler/scheduler.h"

#include "lib/probe/events.h"

namespace itrace {
namespace {

class Scheduler final : public Source {
  GroupKind kind() const override { return GroupKind::kScheduler; }

  std::shared_ptr<SourceConfig> default_config() const override {
    return std::make_shared<SourceConfig>(name(), kMiB);
  }

  std::vector<RingDemand> rings(const SourceConfig& config) const override {
    return {{config.buffer_per_cpu, 16 * kKiB, true}};
  }

  void set_events(const SourceConfig& /*config*/, const Circumstances& /*given*/,
                  std::span<const RingDemand> granted, Layout::Part& part) const override {
    part.spec = {dummy_spec(EventRole::kMain, 0)};
    record_switches(part.spec[0], granted[0].bytes);
  }

  void copy(RingPart& part) const override { part.copy_records(PERF_RECORD_SWITCH_CPU_WIDE); }

  void select(HistoryBuilder& builder) const override {
    const Capture& capture = *builder.input.rest;
    for (const CopiedRing* ring : builder.rings(capture, kind())) {
      v1::Coverage& coverage = builder.cover_records(*ring);
      for_each_record(capture.bytes(ring->records()), [&](Bytes record) {
        const Origin origin = origin_of(record);
        if (origin.time < coverage.start_ns() || !builder.wants(switch_in(record))) return;
        builder.keep({origin.time, record}, &coverage);
        builder.note_activity({origin.pid, origin.tid}, origin.time, origin.time, false);
      });
    }
  }
};

}  // namespace

const Source& scheduler_source() {
  static const Scheduler instance;
  return instance;
}

}  // namespace itrace
