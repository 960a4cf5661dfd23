#include "daemon/sources/runtimes/runtimes.h"

namespace itrace {
namespace {

class Runtimes final : public Source {
  GroupKind kind() const override { return GroupKind::kRuntimes; }

  std::shared_ptr<SourceConfig> default_config() const override {
    return std::make_shared<SourceConfig>(name(), 2 * kMiB);
  }

  Result<> check(const Abilities& abilities) const override { return abilities.bpf_runtimes; }

  std::vector<RingDemand> rings(const SourceConfig& config) const override {
    return {{config.buffer_per_cpu, 32 * kKiB, true}};
  }

  void set_events(const SourceConfig& /*config*/, const Circumstances& /*given*/,
                  std::span<const RingDemand> granted, Layout::Part& part) const override {
    part.spec = {bpf_history_spec(granted[0].bytes)};
  }

  void copy(RingPart& part) const override { part.copy_records(PERF_RECORD_SAMPLE); }

  void select(HistoryBuilder& builder) const override {
    for (const CopiedRing* ring : builder.rings(*builder.input.rest, kind())) {
      learn_runtimes(*ring, builder);
      v1::Coverage& coverage = builder.cover_records(*ring);
      const perf_event_attr attr = attr_from(ring->attr());
      for_each_record(builder.input.rest->bytes(ring->records()), [&](Bytes record) {
        const Origin origin = origin_of(record);
        const auto parts = parse_sample(attr, record);
        if (!parts || !RuntimeStacks::is_stack(parts->raw) || origin.time < builder.cutoff() ||
            builder.input.processes.at(origin.pid, origin.time) == nullptr ||
            builder.selector.at(origin.pid, origin.tid, origin.time) != Selector::Verdict::kKeep ||
            builder.guard.objection_at(
                origin, Dumpable{load<runtime_stack>(parts->raw, 0).dumpable}) != nullptr)
          return;
        builder.runtimes.keep_before_sample(parts->raw, origin.time);
        coverage.set_records(coverage.records() + 1);
        coverage.set_bytes(coverage.bytes() + parts->raw.size());
      });
    }
  }
};

}  // namespace

const Source& runtimes_source() {
  static const Runtimes instance;
  return instance;
}

RuntimeControl::RuntimeControl(Result<BpfPrograms> watch, RingSet& rings, State& state,
                               Abilities& abilities)
    : watch_(std::move(watch)), rings_(rings) {
  abilities.bpf_runtimes = watch_ ? Result<>{} : fail(watch_.error());
  if (!watch_) return;
  state.keep(watch_->descriptors());
  rings.changed.listen([this] { connect(); });
}

void RuntimeControl::connect() {
  const Result<> connected =
      watch_->connect("runtime_rings", rings_.bpf_outputs(GroupKind::kRuntimes));
  problem_ = connected
                 ? ""
                 : "samples may lack their Python and Go calls: " + connected.error().describe();
  runtime_settings settings{};
  for (const Group* group : rings_.groups(GroupKind::kSampling))
    settings = {runtime_epochs_of(rings_, GroupKind::kRuntimes),
                group->main().spec().attr.sample_period};
  watch_->configure(object_bytes(settings));
}

}  // namespace itrace
