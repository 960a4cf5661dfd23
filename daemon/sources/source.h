// A history that is kept in rings which are overwritten, and that a snapshot copies.
#pragma once

#include "daemon/capture/ring_part.h"
#include "daemon/rings/ring_set.h"
#include "daemon/snapshot/history.h"

namespace itrace {

// It holds no state. Its name is that of its kind, and is also that of its table in the
// configuration.
class Source : public RingKind, public RingCopier, public HistoryPart {
 public:
  std::string name() const { return std::string{name_of(kind())}; }
  virtual std::shared_ptr<SourceConfig> default_config() const = 0;
  // The time from which a live group holds history. It does not stop the group.
  virtual std::uint64_t history_start(const Group& group) const;

  Result<Wish> wish(const Circumstances& given) const final;
  void specify(const Circumstances& given, std::span<const RingDemand> granted,
               Layout::Part& part) const final;
  bool takes(const Group& group, const Abilities& abilities) const final;

 protected:
  // Why this machine cannot record it.
  virtual Result<> check(const Abilities& /*abilities*/) const { return {}; }
  // The rings of one group. The first is the one that buffer_per_cpu sizes.
  virtual std::vector<RingDemand> rings(const SourceConfig& config) const = 0;
  // Sets the part's events, and perhaps its note. `config` is of the type of default_config().
  virtual void set_events(const SourceConfig& config, const Circumstances& given,
                          std::span<const RingDemand> granted, Layout::Part& part) const = 0;
};

// An event for BPF to write to, whose ring is overwritten.
EventSpec bpf_history_spec(std::uint64_t ring_bytes);

// For the BPF program that writes to that kind's rings. Empty unless `runtimes` is recorded.
runtime_epochs runtime_epochs_of(const RingSet& rings, GroupKind kind);
// Hands the builder what such a ring has of runtime_records.h, however old.
void learn_runtimes(const CopiedRing& ring, HistoryBuilder& builder);

// A group that the kernel freezes at a crash has these three: the crash tracepoint as its leader,
// or a dummy where there is none; the main event; and an event of the leader's kind that does
// nothing.
GroupSpec led_by_crashes(const EventSpec& main, const Abilities& abilities, bool handled_signals);

}  // namespace itrace
