// What every part of a report works from: a recording, its readers, and what was asked.
#pragma once

#include <span>

#include "lib/analysis/traced_calls.h"

namespace itrace::analysis {

void describe(const Thread& thread, Report::Thread& out);

// How many samples these stand for.
std::uint64_t weight_of(std::span<const Sample* const> samples);

// For one thread at a time. The recording and the filter must outlive it.
class Inquiry {
 public:
  // With `full`, the runtime's frames get source lines and its inner calls are listed.
  Inquiry(const decode::Recording& recording, const decode::Filter& filter, bool full);

  const decode::Recording& recording() const { return recording_; }
  const decode::Filter& filter() const { return filter_; }
  const Schedule& schedule() const { return schedule_; }
  Stacks& stacks() { return stacks_; }
  const Stacks& stacks() const { return stacks_; }
  TracedCalls& calls() { return calls_; }
  const decode::SymbolIndex& symbols() const { return stacks_.symbols(); }
  decode::Unwinder& unwinder() { return stacks_.unwinder(); }
  bool full() const { return full_; }
  // The part of the recording that the filter leaves.
  Span span() const;

  // Whether few enough processes are chosen for all their stacks to be worth their symbols.
  bool is_focused() const;

  // From here on, other processes' threads get no stacks: their symbols can be of any size.
  void concentrate_on(const decode::Process& process) { subject_ = &process; }
  bool is_bystander(const Thread& thread) const {
    return subject_ != nullptr && thread.process != subject_;
  }

  // From here on, a diagnosis quotes no message, value, instruction or data file's name.
  void be_discreet() { discreet_ = true; }
  bool is_discreet() const { return discreet_; }

  // The one that was taken as the thread died with its process, if any.
  const Sample* last_sample(const Thread& thread) const;

 private:
  const decode::Recording& recording_;
  const decode::Filter& filter_;
  bool full_;
  bool discreet_ = false;
  const decode::Process* subject_ = nullptr;
  Schedule schedule_;
  Stacks stacks_;
  TracedCalls calls_;
};

}  // namespace itrace::analysis
