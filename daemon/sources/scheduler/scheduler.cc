#include "daemon/sources/scheduler/scheduler.h"

#include "daemon/rings/turns.h"
#include "daemon/sources/scheduler/batches.h"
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

  void set_events(const SourceConfig& /*config*/, const Circumstances& given,
                  std::span<const RingDemand> granted, Layout::Part& part) const override {
    if (given.abilities.write_open_batch) {
      part.spec = {bpf_history_spec(granted[0].bytes)};
      return;
    }
    part.spec = {dummy_spec(EventRole::kMain, 0)};
    record_switches(part.spec[0], granted[0].bytes);
  }

  void settle(const Group& group, const Abilities& abilities) const override {
    if (abilities.write_open_batch) abilities.write_open_batch(group.cpu());
  }

  void copy(RingPart& part) const override {
    part.copy_records(is_bpf_output(part.group.main().spec().attr) ? PERF_RECORD_SAMPLE
                                                                   : PERF_RECORD_SWITCH_CPU_WIDE);
  }

  void select(HistoryBuilder& builder) const override {
    const Capture& capture = *builder.input.rest;
    const std::vector<const CopiedRing*> rings = builder.rings(capture, kind());
    const Batches batches{builder, rings};
    for (const CopiedRing* ring : rings) {
      v1::Coverage& coverage = builder.cover_records(*ring);
      Bytes records = capture.bytes(ring->records());
      const std::uint64_t since = complete_since(*ring, records);
      if (holds_turns(kind(), attr_from(ring->attr())))
        records = batches.unpack(*ring, since, coverage);
      if (ring->skipped_since_ns() == 0)
        builder.schedules[ring->cpu()] = {records, since, coverage.start_ns()};
      for_each_record(records, [&](Bytes record) {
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
