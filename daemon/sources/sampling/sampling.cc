#include "daemon/sources/sampling/sampling.h"

#include <fmt/core.h>
#include <array>
#include "daemon/config/setting.h"
#include "lib/probe/events.h"

namespace itrace {
namespace {

Result<std::uint64_t> stack_size_value(const config::Setting& setting) {
  ITRACE_TRY(bytes, size_value(setting, 512, 56 * kKiB));
  if (bytes % 8 == 0) return bytes;
  return fail(EINVAL, fmt::format("{} is not a multiple of 8", bytes),
              fmt::format("use {}", round_up(bytes, 8)));
}

class Sampling final : public Source {
  GroupKind kind() const override { return GroupKind::kSampling; }

  std::shared_ptr<SourceConfig> default_config() const override {
    return std::make_shared<SamplingConfig>(name(), 8 * kMiB);
  }

  std::vector<RingDemand> rings(const SourceConfig& config) const override {
    return {{config.buffer_per_cpu, 64 * kKiB, true}};
  }

  void set_events(const SourceConfig& config, const Circumstances& given,
                  std::span<const RingDemand> granted, Layout::Part& part) const override {
    const auto& own = dynamic_cast<const SamplingConfig&>(config);
    const auto stack =
        static_cast<std::uint32_t>(std::min<std::uint64_t>(own.stack_size, granted[0].bytes / 4));
    const EventSpec main =
        sampling_spec(own.frequency, own.stacks == Stacks::kDwarf ? stack : 0, granted[0].bytes);
    part.spec = given.abilities.tracepoints.signal_deliver
                    ? led_by_crashes(main, given.abilities, false)
                    : GroupSpec{main};
  }

  void copy(RingPart& part) const override { part.copy_records(PERF_RECORD_SAMPLE); }

  void select(HistoryBuilder& builder) const override {
    for (const CopiedRing* ring : builder.rings(*builder.input.rest, kind()))
      select_samples(*ring, builder);
  }

  // perf would list its frames before those of the stack copy.
  static void set_chain_aside(const Origin& origin, const SampleParts& parts, TimedRecord& record,
                              HistoryBuilder& builder) {
    record.callchain_field = static_cast<std::uint16_t>(parts.callchain_field);
    record.callchain_dropped = static_cast<std::uint16_t>(parts.user_chain().size());
    const Bytes chain = builder.guard.code_chain(origin, parts);
    if (chain.empty()) return;
    const std::array<std::uint64_t, 3> head{origin.time, origin.cpu, chain.size() / 8};
    builder.history.details.mutable_frame_chains()
        ->append(text_of(object_bytes(head)))
        .append(text_of(chain));
  }

  static void select_samples(const CopiedRing& ring, HistoryBuilder& builder) {
    const perf_event_attr attr = attr_from(ring.attr());
    builder.history.file.add_event("cpu-clock", attr, ring.event_id());
    v1::Coverage& coverage = builder.cover_records(ring);
    for_each_record(builder.input.rest->bytes(ring.records()), [&](Bytes record) {
      const Origin origin = origin_of(record);
      if (origin.time < builder.cutoff() ||
          builder.selector.at(origin.pid, origin.tid, origin.time) != Selector::Verdict::kKeep)
        return;
      const auto parts = parse_sample(attr, record);
      if (!parts) return;
      builder.note_activity({origin.pid, origin.tid}, origin.time, origin.time, true);
      PrivacyGuard::Cleared cleared = builder.guard.clear_sample(attr, record, *parts);
      if (cleared.withheld == nullptr && parts->stack_field != 0)
        set_chain_aside(origin, *parts, cleared.record, builder);
      builder.keep(cleared.record, &coverage);
      builder.history.has_kernel_samples |= in_kernel(record);
      if (cleared.withheld == nullptr) return;
      if (const Process* process = builder.input.processes.at(origin.pid, origin.time))
        builder.history.active[process].memory_withheld = cleared.withheld;
    });
  }
};

}  // namespace

Result<> SamplingConfig::set(const config::Setting& setting) {
  using config::assign;
  const std::string& key = setting.key.back();
  if (key == "frequency") return assign(frequency, count_value(setting, 1, 10000));
  if (key == "stack_size") return assign(stack_size, stack_size_value(setting));
  return assign(stacks, config::enum_value<Stacks>(setting, {"dwarf", "frame-pointer"}));
}

const Source& sampling_source() {
  static const Sampling instance;
  return instance;
}

}  // namespace itrace
