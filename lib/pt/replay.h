// Puts the slices of many CPUs in order of time, and tells a sink what each thread did.
#pragma once

#include <memory>
#include <queue>
#include <vector>

#include "lib/pt/call_stack.h"
#include "lib/pt/continuity.h"
#include "lib/pt/flow.h"
#include "lib/pt/steps.h"

namespace itrace::decode {

// The times at which threads ran on a CPU whose trace does not reach that far.
class UntracedRuns {
 public:
  explicit UntracedRuns(const Recording& recording);

  enum class Extent : std::uint8_t { kNone, kPart, kWhole };
  // Whether the thread had a run, or part of one, between the two times that is not in the trace.
  Extent between(const Thread& thread, Time from, Time to) const;

 private:
  std::vector<std::vector<std::pair<Time, Extent>>> runs_;  // By thread, then by time.
};

class Replay {
 public:
  // All but `detail` must outlive it.
  Replay(const Recording& recording, const UntracedRuns& untraced, const Filter& filter,
         FlowOptions::Detail detail, FlowSink& sink);

  // Chunks must come in order of their start. `horizon` is the start of the next.
  void add(DecodedChunk chunk, Time horizon);
  FlowTotals finish();

 private:
  // A chunk's next slice.
  struct Cursor {
    Time time;
    std::uint64_t order;
    std::shared_ptr<const DecodedChunk> chunk;
    std::size_t slice;

    bool operator<(const Cursor& other) const {
      return std::tie(time, order) > std::tie(other.time, other.order);
    }
  };
  struct ThreadState {
    std::optional<CallStack> stack;  // Only if calls are wanted.
    Continuity continuity;
    Time time = 0;
    bool begun = false;
    bool in_gap = false;
  };

  void queue(Cursor cursor);
  void drain(Time horizon);
  void play(const DecodedChunk& chunk, const DecodedChunk::Slice& slice);
  void begin(ThreadState& state, const Thread& thread, Step step, Time time, bool timed);
  void gap(ThreadState& state, Gap gap, Time time);

  const UntracedRuns& untraced_;
  const Filter& filter_;
  FlowOptions::Detail detail_;
  FlowSink& sink_;
  std::priority_queue<Cursor> cursors_;
  std::uint64_t chunks_ = 0;
  std::vector<std::unique_ptr<ThreadState>> threads_;
  FlowTotals totals_;
};

}  // namespace itrace::decode
