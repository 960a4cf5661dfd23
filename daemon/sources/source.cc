#include "daemon/sources/source.h"

#include <fmt/core.h>
#include <algorithm>
#include "lib/perf/ring.h"
#include "lib/probe/events.h"

namespace itrace {
namespace {

std::vector<int> choose_cpus(const SourceConfig& source, const Cpus& cpus) {
  std::vector<int> chosen = cpus.present;
  const std::vector<int>& listed = source.cpus.listed;
  std::erase_if(chosen, [&](int cpu) {
    if (source.cpus.kind == CpuChoice::Kind::kAuto) return cpus.is_isolated(cpu);
    return source.cpus.kind == CpuChoice::Kind::kListed &&
           std::find(listed.begin(), listed.end(), cpu) == listed.end();
  });
  return chosen;
}

EventSpec leader_spec(const Abilities& abilities, bool handled_signals) {
  const auto& tracepoint = abilities.tracepoints.signal_deliver;
  if (!tracepoint) return dummy_spec(EventRole::kLeader, 0);
  return {EventRole::kLeader, base_attr(PERF_TYPE_TRACEPOINT, tracepoint->id),
          handled_signals ? fmt::format("({}) || ({})", fatal_filter(), handled_filter())
                          : fatal_filter(),
          0, 0};
}

}  // namespace

Result<RingKind::Wish> Source::wish(const Circumstances& given) const {
  const SourceConfig& config = given.config.source(name());
  if (config.enabled == Enabled::kOff)
    return Wish{{}, {}, {true, "turned off in the configuration"}};
  if (const Result<> possible = check(given.abilities); !possible) {
    if (config.enabled == Enabled::kAuto) return Wish{{}, {}, {false, possible.error().describe()}};
    return fail(possible.error().code,
                fmt::format("[{}] enabled is true, but {}", name(), possible.error().message),
                "set it to \"auto\" to record the other sources");
  }
  Wish wish{choose_cpus(config, given.cpus), rings(config)};
  if (wish.cpus.empty() && config.cpus.kind == CpuChoice::Kind::kListed) {
    return fail(EINVAL, fmt::format("[{}] cpus names no CPU of this machine", name()),
                "choose from " + format_cpu_list(given.cpus.present));
  }
  return wish;
}

void Source::specify(const Circumstances& given, std::span<const RingDemand> granted,
                     Layout::Part& part) const {
  const SourceConfig& config = given.config.source(name());
  set_events(config, given, granted, part);
  part.required = config.enabled == Enabled::kRequired;
  if (granted[0].bytes < config.buffer_per_cpu) {
    part.note += fmt::format("{}rings shrunk from {} to fit memory_limit",
                             part.note.empty() ? "" : "; ", format_size(config.buffer_per_cpu));
  }
}

// Adopted rings cannot be described if what they need has become unusable since.
bool Source::takes(const Group& group, const Abilities& abilities) const {
  return group.kind() == kind() && check(abilities);
}

std::uint64_t Source::history_start(const Group& group) const {
  const PerfEvent& event = group.records();
  std::uint64_t oldest = UINT64_MAX;
  const bool wrapped = walk_backward(
      event.data(), event.head(),
      [&](Bytes record, std::size_t) {
        const std::uint64_t time = origin_of(record).time;
        if (time >= group.opened_ns()) oldest = std::min(oldest, time);
      },
      &event.spec().attr);
  return wrapped ? oldest : group.opened_ns();
}

EventSpec bpf_history_spec(std::uint64_t ring_bytes) {
  EventSpec spec{
      EventRole::kMain, base_attr(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_BPF_OUTPUT), {}, ring_bytes, 0};
  spec.attr.sample_type |= PERF_SAMPLE_RAW;
  spec.attr.write_backward = 1;
  wake_after(spec.attr, ring_bytes);
  return spec;
}

// The oldest epoch in a ring has lost some of its descriptions, and each epoch repeats them.
runtime_epochs runtime_epochs_of(const RingSet& rings, GroupKind kind) {
  constexpr std::uint64_t kEpochsInRing = 4;
  runtime_epochs epochs{};
  if (!rings.layout().parts.contains(GroupKind::kRuntimes)) return epochs;
  for (const Group* group : rings.groups(kind)) {
    epochs.bytes = group->main().data().size() / kEpochsInRing;
    epochs.generation = std::max<std::uint64_t>(epochs.generation, group->opened_ns());
  }
  return epochs;
}

void learn_runtimes(const CopiedRing& ring, HistoryBuilder& builder) {
  const perf_event_attr attr = attr_from(ring.attr());
  for_each_record(builder.input.rest->bytes(ring.records()), [&](Bytes record) {
    if (const auto parts = parse_sample(attr, record))
      builder.runtimes.learn(parts->raw, origin_of(record).time);
  });
}

GroupSpec led_by_crashes(const EventSpec& main, const Abilities& abilities, bool handled_signals) {
  const EventSpec leader = leader_spec(abilities, handled_signals);
  return {
      leader, main, {EventRole::kNudge, base_attr(leader.attr.type, leader.attr.config), {}, 0, 0}};
}

}  // namespace itrace
