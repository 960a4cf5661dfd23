// The triggers: decides which incidents become snapshots. function_triggers.cc has what is special
// to those on functions. Loop thread only.
#pragma once

#include <deque>
#include <map>

#include "daemon/snapshot/pipeline.h"
#include "daemon/trigger/incident.h"
#include "daemon/trigger/probes.h"
#include "daemon/trigger/rate.h"

namespace itrace {

namespace v1 {
class TriggerStatus;
}

class Dispatcher {
 public:
  struct Hooks {
    // The set of probes has changed. Those that have left it are destroyed after the return.
    Task probes_changed;
    std::function<void(const std::string& message)> suppressed;
  };

  // `probe_program` is the dump watch's, or negative.
  Dispatcher(Loop& loop, PerfClock& clock, Tracker& tracker, Pipeline& pipeline,
             const Abilities& abilities, int probe_program, Hooks hooks);

  // Triggers that were added or removed through the API stay so.
  void configure(const std::map<std::string, TriggerConfig>& triggers);
  // Attaches every function trigger anew: its binary or the set of CPUs may have changed.
  void reattach();
  // Called now and then: attaches anew the triggers whose binary has been replaced or rewritten.
  void follow_binaries();
  void add(TriggerConfig config, std::function<void(Result<>)> done);
  Result<> remove(const std::string& name);

  // Whether any enabled trigger is of this kind.
  bool watches(TriggerKind kind) const;
  bool wants_handled_signals() const;
  // The same, as it would be after configure().
  bool wants_handled_signals(const std::map<std::string, TriggerConfig>& triggers) const;

  // Queues a snapshot if a trigger wants one, and tells whether it did.
  bool dispatch(Incident incident);
  // Reads the function triggers' rings, and dispatches what is in them unless `ignore`.
  void service_probes(bool ignore);
  std::vector<const PerfEvent*> probe_rings() const;

  std::vector<v1::TriggerStatus> status() const;
  void save(state::Recorder& saved) const;
  void restore(const state::Recorder& saved);

 private:
  struct Rule {
    explicit Rule(Loop& loop) : recount(loop) {}

    TriggerConfig config;
    bool temporary = false;
    RateLimiter limiter;
    std::uint64_t fired = 0;
    std::uint64_t suppressed = 0;
    std::uint64_t announced_ns = 0;
    std::string problem;
    std::shared_ptr<Probes> probes;
    std::optional<BinaryVersion> tried;        // What the latest attempt to attach found.
    std::optional<BinaryVersion> offsets_fit;  // What the first one found.
    int errands = 0;                           // Tasks that the worker has yet to answer.
    std::uint64_t hits_seen = 0;               // Of these probes: read, or counted as suppressed.
    RateLimiter waste;                         // Of the hits that gave no snapshot.
    Timer recount;
  };
  using RulePtr = std::shared_ptr<Rule>;

  void attach(const RulePtr& rule, std::function<void(Result<>)> done);
  void attach_or_warn(const RulePtr& rule);
  void set_probes(Rule& rule, std::shared_ptr<Probes> probes);
  static void count_later(Rule& rule);
  const Process* identify(Incident& incident);
  bool is_repeat(const Incident& incident, const Process* process);
  bool admit(Rule& rule, const Incident& incident, const Subject& subject, bool excluded);
  state::Job make_job(Incident& incident, const Subject& subject, const Process* process,
                      const TriggerConfig& config);

  Loop& loop_;
  PerfClock& clock_;
  Tracker& tracker_;
  Pipeline& pipeline_;
  const Abilities& abilities_;
  const int probe_program_;
  Hooks hooks_;
  std::map<std::string, RulePtr> rules_;
  std::set<std::string> removed_;
  std::deque<state::SeenCrash> seen_;
  Worker worker_{"itraced-probe", 4 * kMaxTriggers};
};

}  // namespace itrace
