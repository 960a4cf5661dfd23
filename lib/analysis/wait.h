// Time that a thread spent off CPU, with all that a recording says of it.
#pragma once

#include <algorithm>
#include <optional>

#include "itrace/v1/details.pb.h"
#include "lib/recording/recording.h"

namespace itrace::analysis {

using decode::Run;
using decode::Sample;
using decode::Thread;
using decode::Time;
using Details = v1::Details;

struct Span {
  Time start = 0;
  Time end = 0;

  Time length() const { return end > start ? end - start : 0; }
  Span within(Span other) const { return {std::max(start, other.start), std::min(end, other.end)}; }
};

struct Waking {
  Time time = 0;
  Details::Cause cause = Details::THREAD;
  std::int32_t pid = 0;  // The waker's, if it was a thread.
  std::int32_t tid = 0;
  std::uint32_t place = 0;
};

// What was copied of a thread in a wait. Either sample may be null.
struct WaitNote {
  const Details::Wait* facts = nullptr;
  const Sample* sample = nullptr;
  const Sample* waker_sample = nullptr;
};

// Without wakings, a blocked thread's wait lasts until it runs again.
struct Wait {
  bool for_cpu() const { return state == Details::RUNNABLE || state == Details::THROTTLED; }
  bool uninterruptible() const { return state == Details::IO || state == Details::UNINTERRUPTIBLE; }
  // For exports.
  const char* word() const {
    if (state == Details::THROTTLED) return "throttled";
    if (for_cpu()) return woken ? "runnable" : "preempted";
    return uninterruptible() ? "uninterruptible" : "waiting";
  }
  // Empty if it has no note.
  const Details::Wait& facts() const {
    return note != nullptr ? *note->facts : Details::Wait::default_instance();
  }

  Span span;
  const Thread* thread = nullptr;
  Details::State state = Details::ASLEEP;
  std::int32_t cpu = -1;       // The one that it left, or for a woken thread the one that it got.
  bool woken = false;          // It waits for a CPU after a waking, and was not preempted.
  bool ongoing = false;        // It had not ended at the end of the span that was asked about.
  bool began_earlier = false;  // It starts where the records do.
  std::optional<Waking> waking{};  // NOLINT(readability-redundant-member-init): optional.
  const WaitNote* note = nullptr;
  bool note_is_similar = false;  // It is that of another wait at the same place.
};

}  // namespace itrace::analysis
