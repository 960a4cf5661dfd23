// The questions that every part of a report asks of a recording.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include <set>
#include "itrace/v1/report.pb.h"
#include "lib/analysis/call_tree.h"
#include "lib/analysis/report.h"
#include "lib/analysis/schedule.h"
#include "lib/recording/filter.h"
#include "lib/unwind/unwinder.h"

namespace itrace::analysis {

using Report = v1::Report;

void describe(const Thread& thread, Report::Thread& out);

// How many samples these stand for.
std::uint64_t weight_of(std::span<const Sample* const> samples);

// For one thread at a time. The recording and the filter must outlive it.
class Inquiry {
 public:
  // With `full`, the runtime's frames get source lines and its inner calls are listed.
  Inquiry(const decode::Recording& recording, const decode::Filter& filter, bool full,
          decode::SymbolCache* cache = nullptr);

  const decode::Recording& recording() const { return recording_; }
  const decode::Filter& filter() const { return filter_; }
  const Schedule& schedule() const { return schedule_; }
  const decode::SymbolIndex& symbols() const { return symbols_; }
  decode::Unwinder& unwinder() { return unwinder_; }
  bool full() const { return full_; }
  // The part of the recording that the filter leaves.
  Span span() const;

  // Whether few enough processes are chosen for all their stacks to be worth their symbols.
  bool is_focused() const;

  // From here on, other processes' threads get no stacks: their symbols can be of any size.
  void concentrate_on(const decode::Process& process) { subject_ = &process; }

  // From here on, a diagnosis quotes no message, value, instruction or data file's name.
  void be_discreet() { discreet_ = true; }
  bool is_discreet() const { return discreet_; }

  decode::Runtime::Role role_of(const decode::StackFrame& frame,
                                const decode::SourceFrame& source) const;
  // Of the frame's own function, without a look at its source.
  bool is_runtime(const decode::StackFrame& frame) const {
    return role_of(frame, {frame.name(), {}, 0}).is_runtime;
  }
  // The source at a frame, from the innermost inlined function outwards. Never empty.
  std::vector<decode::SourceFrame> levels_of(const decode::StackFrame& frame) const;
  // Of the frame's file, as a symbol server knows it. May be empty.
  std::string build_id_of(const decode::StackFrame& frame) const;
  // What would give the stacks that have been described their names or callers.
  const std::set<std::string>& advice() const { return advice_; }

  // With the functions that have left it by a tail call.
  decode::Stack user_stack(const Sample& sample);
  void describe_stack(const Sample& sample, const decode::Stack& stack, Report::Stack& out) const;
  void describe_user_stack(const Sample& sample, Report::Stack& out) {
    describe_stack(sample, user_stack(sample), out);
  }
  // The one that was taken as the thread died with its process, if any.
  const Sample* last_sample(const Thread& thread) const;

  // Where a thread was at `time`: exactly if it died then or the trace covers that, or else by its
  // last sample. Leaves `out` empty if neither says.
  void locate(const Thread& thread, Time time, Report::Stack& out);

  // Samples whose stacks have the same functions. Recursion counts as one call, and the kernel's
  // part of a user thread's stack as its entry point.
  struct Group {
    const Sample* example = nullptr;  // At the group's most frequent address.
    std::uint64_t samples = 0;        // By their weights.
  };
  // Largest first.
  std::vector<Group> group_by_stack(std::span<const Sample* const> samples,
                                    const ProgressReport& progress = {});
  void describe_group(const Group& group, Report::Stack& out);

  void describe_running(const Thread& thread, Span span, Report::Activity& out);
  void describe_wait(const Wait& wait, Report::Activity& out);
  // Of a sample that was taken inside the scheduler, without the scheduler's own frames.
  void describe_waiting_stack(const Sample& sample, bool with_kernel, Report::Stack& out);

  // Sets the report's calls from the thread's trace, if it has any in `span`.
  void add_calls(const Thread& thread, Span span, Focus focus, Report& report);

 private:
  bool is_bystander(const Thread& thread) const {
    return subject_ != nullptr && thread.process != subject_;
  }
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

  void take_advice(const Sample& sample, const decode::Stack& stack) const;
  void add_frame(const decode::StackFrame& frame, const std::string& name,
                 Report::Stack& out) const;
  void add_frames(std::span<const decode::StackFrame> frames, Report::Stack& out) const;
  void describe_call(const Thread& thread, const CallTree::Line& line, Report::Call& out) const;
  const Thread* busiest_rival(const Wait& wait) const;

  const decode::Recording& recording_;
  const decode::Filter& filter_;
  bool full_;
  bool discreet_ = false;
  const decode::Process* subject_ = nullptr;
  Schedule schedule_;
  decode::SymbolIndex symbols_;
  decode::Unwinder unwinder_;
  std::optional<decode::FlowDecoder> flow_;
  mutable std::set<std::string> advice_;
};

}  // namespace itrace::analysis
