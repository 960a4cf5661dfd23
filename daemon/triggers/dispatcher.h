// Decides which incidents become snapshots. Loop thread only.
#pragma once

#include "daemon/bugs/ledger.h"
#include "daemon/capture/jobs.h"
#include "daemon/privacy/guard.h"
#include "daemon/process/inspector.h"
#include "daemon/rings/brake.h"
#include "daemon/triggers/rules.h"
#include "daemon/triggers/seen_crashes.h"

namespace itrace {

class Dispatcher {
 public:
  Dispatcher(State& state, const Proc& proc, Tracker& tracker, Inspector& inspector,
             const PrivacyRules& privacy, const Rules& rules, Brake& brake, Jobs& jobs,
             RingSet& rings, BugLedger& bugs)
      : proc_(proc),
        tracker_(tracker),
        inspector_(inspector),
        privacy_(privacy),
        rules_(rules),
        brake_(brake),
        jobs_(jobs),
        rings_(rings),
        bugs_(bugs),
        seen_(state) {}

  void restore(const state::Recorder& saved) { seen_.restore(saved); }
  // Queues a snapshot if a trigger wants one, and tells whether it did. It drains the sideband
  // first, so the table knows whatever came before the incident.
  bool dispatch(Incident incident);

  // With a sentence, and at most once a second for each trigger.
  Signal<const std::string&> suppressed;

 private:
  struct Culprit {
    Subject subject;
    const Process* process = nullptr;    // Null if the table knows nothing of it.
    std::optional<Fingerprint> print{};  // NOLINT(readability-redundant-member-init): of a crash.
  };

  struct Allowance {
    std::string key;
    Rate rate;
  };

  Culprit identify(const Incident& incident);
  const TriggerConfig* choose(const Incident& incident, const Culprit& culprit);
  std::vector<Allowance> allowances_of(const Rate& rate, const Incident& incident,
                                       const Culprit& culprit) const;
  bool admit(Rule& rule, const Incident& incident, const Culprit& culprit);
  std::int32_t find_claimed_thread(const Culprit& culprit) const;
  FindSubjects subjects_of(const Subject& culprit, Scope scope) const;
  Order make_order(Incident& incident, const Culprit& culprit, const TriggerConfig& config);

  const Proc& proc_;
  Tracker& tracker_;
  Inspector& inspector_;
  const PrivacyRules& privacy_;
  const Rules& rules_;
  Brake& brake_;
  Jobs& jobs_;
  RingSet& rings_;
  BugLedger& bugs_;
  SeenCrashes seen_;
};

}  // namespace itrace
