// What finds the incidents of one kind of trigger.
#pragma once

#include "daemon/bpf/wait_watch.h"
#include "daemon/triggers/intake.h"
#include "daemon/triggers/request_socket.h"

namespace itrace {

namespace v1 {
class Status;
}

struct Surroundings {
  Loop& loop;
  RingClock& clock;
  const Proc& proc;
  const Abilities& abilities;
  const RingSet& rings;
  Poller& poller;
  Sequence& sequence;
  Jobs& jobs;
  Tracker& tracker;
  const Rules& rules;
  Intake& intake;
  Signal<const SocketMessage&>& messages;  // What comes in on the request socket.
  int probe_program;  // For PERF_EVENT_IOC_SET_BPF on a uprobe, if not negative.
  const Result<WaitWatch>& wait_watch;
};

// It listens to whatever tells of its incidents, and gives those to the intake. Loop thread only.
class Detector {
 public:
  using Done = std::function<void(const Result<>&)>;

  virtual ~Detector() = default;

  // Once the rings record.
  virtual void start() {}
  // A rule of its kind is new, or it or the machine may have changed.
  virtual void arm(const RulePtr& /*rule*/, const Done& done) { done({}); }
  // Rules may have gone, or have changed their kind.
  virtual void prune() {}
  // Every few seconds.
  virtual void tick() {}
  // Why a rule of its kind cannot fire, or empty.
  virtual std::string problem(const Rule& /*rule*/) const { return {}; }
  virtual void describe(v1::Status& /*status*/) const {}
};

using MakeDetector = std::unique_ptr<Detector> (*)(TriggerKind kind, const Surroundings& around);

}  // namespace itrace
