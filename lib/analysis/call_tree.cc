#include "lib/analysis/call_tree.h"

#include <algorithm>
#include <map>
#include <queue>

#include "lib/analysis/runtime.h"

namespace itrace::analysis {
namespace {

using decode::FrameEvent;
using decode::Routine;
using decode::Time;
using Line = CallTree::Line;

// At this size the tree starts afresh, as if the trace began there.
constexpr std::size_t kMaxNodes = std::size_t{1} << 19;
// An interpreter may jump from handler to handler for ever.
constexpr std::uint32_t kMaxTailCalls = 4;
constexpr std::size_t kLongestLoopBody = 12;

// How far from the end of the trace a line is, for each kind of step that leads to it.
constexpr double kCostOfEarlierCall = 1;
constexpr double kCostOfCaller = 2;

constexpr double kCostOfCallee = 2.5;

void absorb(Line& line, const Line& other) {
  line.repeats += other.repeats;
  line.duration += other.duration;
  line.start = std::min(line.start, other.start);
}

// Shortens each loop of `period` lines to its last round. An open call is never part of a loop.
std::vector<Line> fold_loops(const std::vector<Line>& lines, std::size_t period) {
  const auto repeats_later = [&](std::size_t index) {
    const CallTree::Node& early = *lines[index].node;
    const CallTree::Node& late = *lines[index + period].node;
    return early.routine == late.routine && early.left_by == late.left_by;
  };
  std::vector<Line> folded;
  for (std::size_t end = lines.size(); end > 0;) {
    std::size_t length = period;
    while (length < end && repeats_later(end - 1 - length)) ++length;
    const bool loops = length >= 2 * period;
    length = loops ? length - length % period : 1;
    for (std::size_t back = 0; back < (loops ? period : 1); ++back) {
      folded.push_back(lines[end - 1 - back]);
      for (std::size_t more = back + period; more < length; more += period) {
        absorb(folded.back(), lines[end - 1 - more]);
      }
    }
    end -= length;
  }
  std::reverse(folded.begin(), folded.end());
  return folded;
}

// One line for each function, which shows the inside of its longest call.
std::vector<Line> fold_by_function(const std::vector<Line>& lines) {
  std::vector<Line> folded;
  std::map<std::pair<const Routine*, bool>, std::size_t> places;
  for (const Line& line : lines) {
    const auto [place, is_new] =
        places.try_emplace({line.node->routine, line.node->open()}, folded.size());
    if (is_new) {
      folded.push_back(line);
      continue;
    }
    Line& total = folded[place->second];
    absorb(total, line);
    if (line.node->end - line.node->start > total.node->end - total.node->start) {
      total.node = line.node;
    }
  }
  return folded;
}

// A line that may be chosen, with the lines under it once it has been.
struct Candidate {
  Line line;
  std::size_t parent = 0;
  std::vector<std::size_t> children;
  bool chosen = false;
};

// The chosen lines under `top`, callers before callees.
std::vector<Line> in_order(const std::vector<Candidate>& candidates, std::size_t top) {
  std::vector<Line> lines;
  std::vector<std::pair<std::size_t, std::uint32_t>> pending{{top, 0}};
  while (!pending.empty()) {
    auto [index, depth] = pending.back();
    pending.pop_back();
    const Candidate& candidate = candidates[index];
    if (candidate.chosen) {
      lines.push_back(candidate.line);
      lines.back().depth = depth++;
    }
    for (auto child = candidate.children.rbegin(); child != candidate.children.rend(); ++child) {
      pending.emplace_back(*child, depth);
    }
  }
  return lines;
}

}  // namespace

void CallTree::restart() {
  nodes_.assign(1, {});
  levels_.assign(1, {});
  jumping_ = false;
}

void CallTree::name(Node& node, const Routine& routine) const {
  node.routine = &routine;
  node.runtime = !open_runtime_ && is_runtime(routine.file, routine.name);
}

void CallTree::push(const FrameEvent& event, std::uint32_t tail_calls) {
  const auto index = static_cast<std::uint32_t>(nodes_.size());
  nodes_[levels_.back().node].children.push_back(index);
  levels_.push_back({index, 0, tail_calls});
  Node& node = nodes_.emplace_back();
  name(node, *event.routine);
  node.start = node.end = event.time;
  node.call_site = event.called && event.cause != FrameEvent::Cause::kSignal ? event.from : 0;
  node.called = event.called;
  node.signal_handler = event.cause == FrameEvent::Cause::kSignal;
}

void CallTree::pop(Time time, FrameEvent::Cause cause) {
  Node& node = nodes_[levels_.back().node];
  levels_.pop_back();
  node.end = std::max(time, node.start);
  node.left_by = cause;
  node.reaches_program |= !node.runtime;
  Node& caller = nodes_[levels_.back().node];
  caller.calls_inside += node.calls_inside + 1;
  caller.reaches_program |= node.reaches_program;
}

void CallTree::finish_frame(Time time, FrameEvent::Cause cause) {
  for (std::uint32_t left = levels_.back().tail_calls + 1; left > 0; --left) pop(time, cause);
}

void CallTree::follow_jump(const FrameEvent& event) {
  const Level level = levels_.back();
  Node& node = nodes_[level.node];
  const bool binds_lazily = node.routine->file != nullptr &&
                            node.routine->file != event.routine->file &&
                            base_name(node.routine->file->path()).starts_with("ld-");
  if (node.routine->role == Routine::Role::kStub || binds_lazily) {
    name(node, *event.routine);
    node.children.clear();
    node.calls_inside = 0;
    node.reaches_program = false;
  } else if (node.runtime && is_runtime(event.routine->file, event.routine->name)) {
    ++node.calls_inside;
  } else if (level.tail_calls < kMaxTailCalls) {
    push(event, level.tail_calls + 1);
  } else {
    pop(event.time, FrameEvent::Cause::kCall);
    push(event, level.tail_calls);
  }
}

void CallTree::enter(const FrameEvent& event) {
  if (nodes_.size() >= kMaxNodes) restart();
  if (std::exchange(jumping_, false)) {
    if (event.cause == FrameEvent::Cause::kTailCall) return follow_jump(event);
    finish_frame(event.time, FrameEvent::Cause::kCall);
  }
  Node& caller = nodes_[levels_.back().node];

  if (caller.runtime && is_runtime(event.routine->file, event.routine->name)) {
    ++levels_.back().hidden;
    ++caller.calls_inside;
  } else {
    push(event, 0);
  }
}

void CallTree::leave(const FrameEvent& event) {
  if (nodes_.size() >= kMaxNodes) restart();
  if (std::exchange(jumping_, false)) finish_frame(event.time, FrameEvent::Cause::kCall);
  if (levels_.back().hidden > 0) {
    --levels_.back().hidden;
  } else if (levels_.size() == 1) {
    // Only now is the outermost frame's name known, and that it has a caller.
    const std::uint32_t index = levels_[0].node;
    Node& node = nodes_[index];
    name(node, *event.routine);
    node.start = event.start;
    node.call_site = event.cause == FrameEvent::Cause::kCall && event.to != 0 ? event.to - 1 : 0;
    levels_ = {{static_cast<std::uint32_t>(nodes_.size())}, {index}};
    nodes_.emplace_back().children = {index};
    pop(event.time, event.cause);
  } else if (event.cause == FrameEvent::Cause::kTailCall) {
    jumping_ = true;
  } else {
    finish_frame(event.time, event.cause);
  }
}

void CallTree::gap(const decode::Gap& gap) {
  if (nodes_.size() >= kMaxNodes) restart();
  Node& caller = nodes_[levels_.back().node];
  caller.children.push_back(static_cast<std::uint32_t>(nodes_.size()));
  Node& node = nodes_.emplace_back();
  node.start = node.end = gap.time;
  node.gap = gap.detail.empty() ? "the trace is incomplete" : gap.detail;
  node.called = true;
  node.reaches_program = true;
}

std::vector<const CallTree::Node*> CallTree::open_frames() const {
  std::vector<const Node*> frames;
  for (const Node* node = &nodes_[levels_[0].node]; !node->children.empty();) {
    node = &nodes_[node->children.back()];
    if (!node->open()) break;
    frames.push_back(node);
  }
  return frames;
}

std::vector<Line> CallTree::lines_under(const Node& node, Focus focus, Time since) const {
  std::vector<Line> lines;
  for (const std::uint32_t index : node.children) {
    const Node& child = nodes_[index];
    if (child.end < since || (node.runtime && !child.reaches_program && !child.open())) continue;
    const Time start = std::max(child.start, std::min(since, child.end));
    lines.push_back({&child, 0, 0, 1, start, child.end - start});
  }
  if (focus == Focus::kLongest) return fold_by_function(lines);
  // Inner loops first, so that the loop around them has a short body too.
  for (std::size_t period = 1; period <= kLongestLoopBody; ++period)
    lines = fold_loops(lines, period);
  return lines;
}

// The cheapest candidate is chosen next, and makes candidates of its neighbours. Costs start from
// the innermost open frame for the latest calls, and from the top for the longest.
std::vector<Line> CallTree::choose(Focus focus, std::size_t count, Time since) const {
  std::vector<Candidate> candidates(1);
  candidates[0].line.node = &nodes_[levels_[0].node];
  const auto expand = [&](std::size_t index) {
    for (const Line& line : lines_under(*candidates[index].line.node, focus, since)) {
      candidates[index].children.push_back(candidates.size());
      candidates.push_back({line, index, {}, false});
    }
  };
  using Offer = std::pair<double, std::size_t>;
  std::priority_queue<Offer, std::vector<Offer>, std::greater<>> offers;
  const auto offer_children = [&](std::size_t index, double cost) {
    const std::vector<std::size_t>& children = candidates[index].children;
    for (auto child = children.rbegin(); child != children.rend(); ++child) {
      if (candidates[*child].chosen) continue;
      const Line& line = candidates[*child].line;
      offers.emplace(focus == Focus::kLatest ? cost : -static_cast<double>(line.duration), *child);
      cost += kCostOfEarlierCall;
    }
  };

  expand(0);
  std::size_t innermost = 0;
  std::size_t outermost = 0;  // Of the program's own frames: what called main is of no interest.
  while (focus == Focus::kLatest && !candidates[innermost].children.empty()) {
    const std::size_t last = candidates[innermost].children.back();
    if (!candidates[last].line.node->open()) break;
    innermost = last;
    if (outermost == 0 && !candidates[last].line.node->runtime) outermost = last;
    expand(innermost);
  }
  if (innermost == 0) offer_children(0, 0);
  if (innermost != 0) offers.emplace(0, innermost);

  for (std::uint32_t rank = 0; rank < count && !offers.empty();) {
    const auto [cost, index] = offers.top();
    offers.pop();
    if (std::exchange(candidates[index].chosen, true)) continue;
    candidates[index].line.rank = rank++;
    if (focus == Focus::kLatest && candidates[index].line.node->open()) {
      const std::size_t parent = candidates[index].parent;
      if (parent != 0 && index != outermost) offers.emplace(cost + kCostOfCaller, parent);
      if (parent == 0) offer_children(0, cost + kCostOfCaller);
      offer_children(index, cost + kCostOfEarlierCall / 2);
    } else {
      expand(index);
      offer_children(index, cost + kCostOfCallee);
    }
  }
  return in_order(candidates, 0);
}

}  // namespace itrace::analysis
