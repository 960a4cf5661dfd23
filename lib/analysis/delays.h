// How a thread's time divides into running and kinds of waits, and who was behind each wait.
#pragma once

#include "lib/analysis/schedule.h"

namespace itrace::analysis {

// Waits of one thread at one place, that the same thread or the same kind of event ended.
struct Delay {
  // With what ended the last, if it had been woken by timeouts and had waited on.
  Wait example;
  std::vector<Span> spans;
  Time total = 0;
};

// The longest first.
std::vector<Delay> delays_of(const Schedule& schedule, const Thread& thread,
                             std::span<const Span> spans);

struct Culprit {
  const Thread* thread = nullptr;  // Null if it is none, or the snapshot leaves it out.
  const char* certainty = "";
  const char* basis = "";
};

Culprit culprit_of(const decode::Recording& recording, const Schedule& schedule, const Wait& wait);

}  // namespace itrace::analysis
