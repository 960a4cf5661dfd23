// Ends a thread's events at a trigger. Time alone cannot: PT's timestamps are coarse, and on some
// machines drift from the kernel's clock by more than many calls take.
#pragma once

#include <cstdint>
#include <optional>

#include "lib/pt/flow.h"

namespace itrace::analysis {

// Finds the entry to `address` that is nearest to `time`.
class EntryFinder final : public decode::FlowSink {
 public:
  EntryFinder(std::uint64_t address, decode::Time time) : address_(address), time_(time) {}

  void enter(const decode::FrameEvent& event) override {
    ++entries_;
    const decode::Time distance = event.time > time_ ? event.time - time_ : time_ - event.time;
    if (event.to != address_ || distance >= nearest_) return;
    nearest_ = distance;
    found_ = entries_;
  }

  // How many entries there were, up to and including that one.
  std::optional<std::uint64_t> found() const { return found_; }

 private:
  std::uint64_t address_;
  decode::Time time_;
  decode::Time nearest_ = decode::kForever;
  std::uint64_t entries_ = 0;
  std::optional<std::uint64_t> found_;
};

// Passes on events as if the trace ended just after a number of entries.
class CutOff final : public decode::FlowSink {
 public:
  CutOff(std::uint64_t entries, decode::FlowSink& next) : entries_left_(entries), next_(next) {}

  void enter(const decode::FrameEvent& event) override {
    if (entries_left_ == 0) {
      ++later_frames_;
      return;
    }
    --entries_left_;
    time_ = event.time;
    next_.enter(event);
  }

  void leave(const decode::FrameEvent& event) override {
    if (later_frames_ > 0) {
      --later_frames_;
      return;
    }
    decode::FrameEvent passed = event;
    if (entries_left_ == 0) {
      passed.cause = decode::FrameEvent::Cause::kEnd;
      passed.time = time_;
    }
    next_.leave(passed);
  }

  void gap(const decode::Gap& gap) override {
    if (entries_left_ > 0) next_.gap(gap);
  }

  // Of the last entry that was passed on.
  decode::Time time() const { return time_; }

 private:
  std::uint64_t entries_left_;
  decode::FlowSink& next_;
  std::uint64_t later_frames_ = 0;
  decode::Time time_ = 0;
};

}  // namespace itrace::analysis
