// Pauses recording, for good or for a while. Loop thread only.
#pragma once

#include "daemon/capture/sequence.h"

namespace itrace {

class Pause {
 public:
  Pause(Loop& loop, RingClock& clock, RingSet& rings, LossLog& losses, State& state,
        Sequence& sequence);

  // Goes on with the last daemon's pause, or undoes a stop that a half-done snapshot left behind.
  void restore(const state::Recorder& saved);
  void begin(std::optional<Duration> length);
  void end();
  // In nanoseconds since the epoch. Zero unless a pause has an end.
  std::int64_t until() const { return until_; }

  // With a sentence.
  Signal<const std::string&> changed;

 private:
  void end_at(std::int64_t wall_ns);

  RingClock& clock_;
  RingSet& rings_;
  LossLog& losses_;
  State& state_;
  Sequence& sequence_;
  std::int64_t until_ = 0;
  Timer timer_;
};

}  // namespace itrace
