// The crashes that have been dealt with, so that a second report of one gives no second snapshot.
#pragma once

#include <deque>
#include "daemon/process/process.h"
#include "daemon/state/state.h"
#include "daemon/triggers/incident.h"

namespace itrace {

// Remembers the latest 256. Loop thread only.
class SeenCrashes {
 public:
  explicit SeenCrashes(State& state);
  void restore(const state::Recorder& saved);

  // `process` may be null.
  bool is_repeat(const Incident& incident, std::int32_t pid, const Process* process);
  void note(const Incident& incident, std::int32_t pid, const Process* process);

 private:
  std::deque<state::SeenCrash> seen_;
};

}  // namespace itrace
