// The one place that decides what [privacy] and the dump rule let out. It fails closed.
#pragma once

#include <deque>
#include "daemon/config/config.h"
#include "daemon/privacy/dump_rule.h"
#include "lib/perf/record.h"

namespace itrace {

namespace v1 {
class Trigger;
}

struct PrivacyRules {
  // Whether the thread has ever matched `exclude`. A null process is one that nothing is known of.
  bool excludes(const Process* process, std::int32_t tid) const;

  PrivacyConfig config;
  // Since when the table has had every report of the dump watch. Zero while that does not run.
  std::uint64_t dumps_watched_since_ns = 0;
};

// The rules, for one snapshot.
class PrivacyGuard {
 public:
  struct Cleared {
    TimedRecord record;
    const char* withheld = nullptr;  // Why it has lost its memory, if it has.
  };

  // The first two must outlive it.
  PrivacyGuard(const PrivacyRules& rules, const ProcessSet& processes,
               const std::vector<v1::Loss>& losses);

  bool excludes_anybody() const { return !rules_.config.exclude.empty(); }
  bool excludes(const Process* process, std::int32_t pid, std::int32_t tid) const;

  // Call it first. `chosen_by_root` is whether root has asked for certain processes.
  void consider_trigger(const v1::Trigger& trigger, bool chosen_by_root);
  // What may be written of a sample. The result may point into `record`, or into the guard.
  Cleared clear_sample(const perf_event_attr& attr, Bytes record, const SampleParts& parts,
                       Dumpable seen = Dumpable::kOwner);
  Cleared clear_trigger_sample(const perf_event_attr& attr, Bytes record, const SampleParts& parts);
  // Why the trigger's process must not have its memory saved, or null.
  const char* objection_at(const v1::Trigger& trigger);
  // The same for what BPF has copied of a thread at that time.
  const char* objection_at(const Origin& origin, Dumpable seen);
  // The return addresses of a sample's user chain, for as long as they are in its process's code.
  Bytes code_chain(const Origin& origin, const SampleParts& parts);
  // Whether it has let out memory that is for root alone.
  bool root_only() const { return dump_rule_.root_only(); }

 private:
  Cleared clear(const perf_event_attr& attr, Bytes record, const SampleParts& parts,
                std::uint64_t later_ns, Dumpable seen);

  const std::vector<const Region*>& code_of(const Process* process);

  const PrivacyRules& rules_;
  const ProcessSet& processes_;
  DumpRule dump_rule_;
  std::vector<std::pair<std::uint64_t, std::uint64_t>> blind_spans_;  // Sideband was lost then.
  std::map<const Process*, std::vector<const Region*>> code_of_;
  std::deque<std::string> made_;
};

}  // namespace itrace
