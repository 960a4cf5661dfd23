// Unwinds a recording's samples, and words their frames for a report.
#pragma once

#include <set>
#include <span>
#include <vector>

#include "itrace/v1/report.pb.h"
#include "lib/analysis/report.h"
#include "lib/unwind/unwinder.h"

namespace itrace::analysis {

using Report = v1::Report;

// For one thread at a time. The recording must outlive it.
class Stacks {
 public:
  // With `full`, the runtime's frames get source lines.
  Stacks(const decode::Recording& recording, bool full, decode::SymbolCache* cache = nullptr);

  const decode::Recording& recording() const { return recording_; }
  const decode::SymbolIndex& symbols() const { return symbols_; }
  decode::Unwinder& unwinder() { return unwinder_; }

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

  // Adds the frame, after the functions that are inlined at its address.
  void add_frame(const decode::StackFrame& frame, const std::string& name,
                 Report::Stack& out) const;

  // With the functions that have left it by a tail call.
  decode::Stack user_stack(const decode::Sample& sample);
  void describe_stack(const decode::Sample& sample, const decode::Stack& stack, Report::Stack& out);
  void describe_user_stack(const decode::Sample& sample, Report::Stack& out) {
    describe_stack(sample, user_stack(sample), out);
  }
  // Of a sample that was taken inside the scheduler, without the scheduler's own frames.
  void describe_waiting_stack(const decode::Sample& sample, bool with_kernel, Report::Stack& out);

  // Samples whose stacks have the same functions. Recursion counts as one call, and the kernel's
  // part of a user thread's stack as its entry point.
  struct Group {
    const decode::Sample* example = nullptr;  // At the group's most frequent address.
    std::uint64_t samples = 0;                // By their weights.
  };
  // Largest first.
  std::vector<Group> group_by_stack(std::span<const decode::Sample* const> samples,
                                    const ProgressReport& progress = {});
  void describe_group(const Group& group, Report::Stack& out);

 private:
  void take_advice(const decode::Sample& sample, const decode::Stack& stack);
  void add_frames(std::span<const decode::StackFrame> frames, Report::Stack& out) const;

  const decode::Recording& recording_;
  bool full_;
  decode::SymbolIndex symbols_;
  decode::Unwinder unwinder_;
  std::set<std::string> advice_;
};

}  // namespace itrace::analysis
