// The end of one thread's trace as a tree of calls, and the choice of the few worth a line.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "lib/pt/flow.h"

namespace itrace::analysis {

// What matters when there is no room for everything.
enum class Focus : std::uint8_t { kLatest, kLongest };

// PLT stubs and lazy binding are left out, and a function that was reached by a tail call is its
// caller's child.
class CallTree final : public decode::FlowSink {
 public:
  struct Node {
    const decode::Routine* routine = nullptr;  // Null for a gap.
    decode::Time start = 0;
    decode::Time end = 0;
    std::uint64_t call_site = 0;  // Zero if unknown.
    std::uint64_t calls_inside = 0;
    std::vector<std::uint32_t> children;
    std::string gap;
    decode::FrameEvent::Cause left_by = decode::FrameEvent::Cause::kEnd;
    bool called = false;  // Its beginning is in the trace.
    bool signal_handler = false;
    bool runtime = false;
    bool reaches_program = false;  // It, or something that it called, is not the runtime's.

    bool open() const { return routine != nullptr && left_by == decode::FrameEvent::Cause::kEnd; }
  };

  // A node, standing for `repeats` like it among its siblings.
  struct Line {
    const Node* node = nullptr;
    std::uint32_t depth = 0;
    std::uint32_t rank = 0;
    std::uint64_t repeats = 1;
    decode::Time start = 0;
    decode::Time duration = 0;
  };

  // Unless `open_runtime` is set, what the runtime does inside itself is only counted.
  explicit CallTree(bool open_runtime) : open_runtime_(open_runtime) { restart(); }

  void enter(const decode::FrameEvent& event) override;
  void leave(const decode::FrameEvent& event) override;
  void gap(const decode::Gap& gap) override;

  // The frames that are open at the end, outermost first.
  std::vector<const Node*> open_frames() const;
  // At most `count` lines, in the order of time, of the calls that last until `since` or later.
  std::vector<Line> choose(Focus focus, std::size_t count, decode::Time since) const;

 private:
  struct Level {
    std::uint32_t node = 0;
    std::uint32_t hidden = 0;      // Open frames inside it that have no node.
    std::uint32_t tail_calls = 0;  // How many levels outside it end when it does.
  };

  void restart();
  void name(Node& node, const decode::Routine& routine) const;
  void push(const decode::FrameEvent& event, std::uint32_t tail_calls);
  void pop(decode::Time time, decode::FrameEvent::Cause cause);
  void finish_frame(decode::Time time, decode::FrameEvent::Cause cause);
  void follow_jump(const decode::FrameEvent& event);
  std::vector<Line> lines_under(const Node& node, Focus focus, decode::Time since) const;

  bool open_runtime_;
  std::vector<Node> nodes_;
  std::vector<Level> levels_;  // The first is the unnamed caller of everything seen so far.
  bool jumping_ = false;       // Between the two halves of a tail call.
};

}  // namespace itrace::analysis
