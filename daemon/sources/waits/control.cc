#include "daemon/sources/waits/control.h"

#include "daemon/sources/source.h"
#include "daemon/sources/waits/waits.h"

namespace itrace {

WaitControl::WaitControl(const Result<WaitWatch>& watch, RingSet& rings, State& state,
                         Abilities& abilities)
    : watch_(watch), rings_(rings) {
  if (!watch_) {
    abilities.bpf_waits = fail(watch_.error());
    problem_ = "no wakings, waits or sleeping threads are recorded: " + watch_.error().describe();
    return;
  }
  abilities.write_open_batch = [this](int cpu) { watch_->write_open_batch(cpu); };
  abilities.bpf_waits =
      watch_->has_stacks()
          ? Result<>{}
          : fail(ENOTSUP, "this kernel refuses BPF programs at a function's exit",
                 "use one with CONFIG_DYNAMIC_FTRACE_WITH_DIRECT_CALLS, or Linux 6.16");
  state.keep(watch_->descriptors());
  rings.changed.listen([this] { connect(); });
  rings.pausing.listen([this](bool paused) {
    tell(paused);
    if (!paused) return;
    for (const auto& [cpu, fd] : rings_.bpf_outputs(GroupKind::kScheduler))
      watch_->write_open_batch(cpu);
  });
}

void WaitControl::configure(const Config& config) {
  min_duration_ =
      dynamic_cast<const WaitsConfig&>(config.source(name_of(GroupKind::kWaits))).min_duration;
  if (watch_) tell(rings_.paused());
}

void WaitControl::connect() {
  const Result<> connected =
      watch_->connect("turn_rings", rings_.bpf_outputs(GroupKind::kScheduler)).and_then([this] {
        return watch_->connect("wait_rings", rings_.bpf_outputs(GroupKind::kWaits));
      });
  problem_ = connected ? "" : "switches and waits may be missed: " + connected.error().describe();
  if (min_duration_ != Duration{}) tell(rings_.paused());
}

void WaitControl::tell(bool paused) const {
  const auto records = [this](GroupKind kind) { return !rings_.bpf_outputs(kind).empty(); };
  watch_->configure(object_bytes(wait_settings{
      .paused = paused ? 1U : 0U,
      .turns = records(GroupKind::kScheduler) ? 1U : 0U,
      .shortest_ns =
          records(GroupKind::kWaits) ? static_cast<std::uint64_t>(min_duration_.count()) : 0,
      .epochs = runtime_epochs_of(rings_, GroupKind::kWaits)}));
}

}  // namespace itrace
