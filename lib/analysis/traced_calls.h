// What a thread's trace says of the calls that it made.
#pragma once

#include <optional>

#include "lib/analysis/call_tree.h"
#include "lib/analysis/schedule.h"
#include "lib/analysis/stacks.h"
#include "lib/recording/filter.h"

namespace itrace::analysis {

// For one thread at a time. Its arguments must outlive it.
class TracedCalls {
 public:
  // With `full`, the runtime's inner calls are listed.
  TracedCalls(const Stacks& stacks, const Schedule& schedule, const decode::Filter& filter,
              bool full)
      : recording_(stacks.recording()),
        stacks_(stacks),
        schedule_(schedule),
        filter_(filter),
        full_(full) {}

  // The calls that were open at `time`. Leaves `out` empty if the trace does not cover that.
  void describe_open(const Thread& thread, Time time, Report::Stack& out);

  // Sets the report's calls from the thread's trace, if it has any in `span`.
  void add_calls(const Thread& thread, Span span, Focus focus, Report& report);

 private:
  bool traced(const Thread& thread, Time time) const;
  decode::FlowTotals decode_last(const Thread& thread, Time until, std::size_t events,
                                 decode::FlowSink& sink);
  // Where and when the trace ends that `tree` was given.
  struct TraceEnd {
    std::uint64_t ip = 0;
    Time time = 0;
  };
  TraceEnd decode_up_to(const Thread& thread, Time time, std::size_t events,
                        const v1::Trigger* trigger, CallTree& tree);
  decode::StackFrame frame_at(const Thread& thread, Time time, std::uint64_t address) const;
  void describe_call(const Thread& thread, const CallTree::Line& line, Report::Call& out) const;

  const decode::Recording& recording_;
  const Stacks& stacks_;
  const Schedule& schedule_;
  const decode::Filter& filter_;
  bool full_;
  std::optional<decode::FlowDecoder> flow_;
};

}  // namespace itrace::analysis
