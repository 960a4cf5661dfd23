#include "lib/pt/replay.h"

#include <algorithm>
#include <unordered_map>

namespace itrace::decode {

UntracedRuns::UntracedRuns(const Recording& recording) : runs_(recording.threads.size()) {
  std::unordered_map<std::int32_t, const TraceStream*> streams;
  for (const TraceStream& stream : recording.traces) streams[stream.cpu] = &stream;
  if (streams.contains(-1) || !recording.trace_setup.converts_time) return;
  for (const Run& run : recording.runs) {
    const auto found = streams.find(run.cpu);
    const Time start = found != streams.end() ? found->second->start : kForever;
    // Only a manifest says when a trace stopped: a quiet one has no packet to tell.
    const Time end = found != streams.end() && recording.manifest ? found->second->end : kForever;
    if (run.start >= start && run.end <= end) continue;
    const bool whole = run.end < start || run.start > end;
    runs_[run.thread->index].emplace_back(whole || run.start < start ? run.start : end,
                                          whole ? Extent::kWhole : Extent::kPart);
  }
  for (auto& runs : runs_) std::sort(runs.begin(), runs.end());
}

UntracedRuns::Extent UntracedRuns::between(const Thread& thread, Time from, Time to) const {
  const auto& runs = runs_[thread.index];
  Extent extent = Extent::kNone;
  for (auto run = std::lower_bound(runs.begin(), runs.end(), std::pair{from, Extent::kNone});
       run != runs.end() && run->first < to; ++run) {
    extent = std::max(extent, run->second);
  }
  return extent;
}

Replay::Replay(const Recording& recording, const UntracedRuns& untraced, const Filter& filter,
               FlowOptions::Detail detail, FlowSink& sink)
    : untraced_(untraced),
      filter_(filter),
      detail_(detail),
      sink_(sink),
      threads_(recording.threads.size()) {
  totals_.threads.resize(recording.threads.size());
}

void Replay::add(DecodedChunk chunk, Time horizon) {
  queue({0, chunks_++, std::make_shared<const DecodedChunk>(std::move(chunk)), 0});
  drain(horizon);
}

void Replay::queue(Cursor cursor) {
  const DecodedChunk& chunk = *cursor.chunk;
  while (cursor.slice < chunk.slices.size() && !filter_.wants(*chunk.slices[cursor.slice].thread)) {
    ++cursor.slice;
  }
  if (cursor.slice == chunk.slices.size()) return;
  cursor.time = chunk.steps[chunk.slices[cursor.slice].first].time;
  cursors_.push(std::move(cursor));
}

void Replay::drain(Time horizon) {
  while (!cursors_.empty() && cursors_.top().time <= horizon) {
    Cursor cursor = cursors_.top();
    cursors_.pop();
    play(*cursor.chunk, cursor.chunk->slices[cursor.slice++]);
    queue(std::move(cursor));
  }
}

void Replay::play(const DecodedChunk& chunk, const DecodedChunk::Slice& slice) {
  const Thread& thread = *slice.thread;
  std::unique_ptr<ThreadState>& slot = threads_[thread.index];
  if (!slot) {
    slot = std::make_unique<ThreadState>();
    if (detail_ == FlowOptions::Detail::kCalls) slot->stack.emplace(thread, sink_);
  }
  ThreadState& state = *slot;
  FlowTotals::PerThread& totals = totals_.threads[thread.index];

  std::span<const Step> steps{chunk.steps.data() + slice.first, slice.end - slice.first};
  if (chunk.timed) {
    while (!steps.empty() && steps.front().time < filter_.from) steps = steps.subspan(1);
    while (!steps.empty() && steps.back().time > filter_.to) steps = steps.first(steps.size() - 1);
  }
  if (steps.empty() || steps.front().kind == Step::Kind::kEnd) return;

  // Without timestamps, an instruction counts as a nanosecond.
  const std::uint32_t first = steps.front().instructions;
  const std::uint32_t count = steps.back().instructions - first;
  const Time origin = totals.instructions - first;
  const auto time_of = [&](const Step& step) {
    return std::max(state.time, chunk.timed ? step.time : origin + step.instructions);
  };
  if (!state.begun && !state.in_gap) totals.start = time_of(steps.front());
  if (steps.front().kind != Step::Kind::kGap) {
    begin(state, thread, steps.front(), time_of(steps.front()), chunk.timed);
    steps = steps.subspan(1);
  }
  if (count != 0) state.in_gap = false;
  totals.instructions += count;
  std::uint32_t told = first;
  for (const Step& step : steps) {
    const Time time = time_of(step);
    const bool is_gap = step.kind == Step::Kind::kGap;
    if (detail_ == FlowOptions::Detail::kInstructions) {
      const bool interrupted = step.kind == Step::Kind::kInterrupt || step.aborts;
      const std::uint64_t next_ip = interrupted ? step.from : step.to;
      sink_.instructions(
          {&thread, std::span{chunk.addresses}.subspan(told, step.instructions - told), state.time,
           time, is_gap ? 0 : next_ip, interrupted || &step == &steps.back()});
      told = step.instructions;
    }
    if (is_gap) {
      gap(state, chunk.gaps[step.to], time);
    } else {
      state.time = time;
      if (state.stack) state.stack->apply(step, time);
      totals.last_ip = step.to != 0 ? step.to : step.from;
    }
  }
  if (!steps.empty()) state.continuity.stop(steps.back());
  totals.end = state.time;
}

void Replay::begin(ThreadState& state, const Thread& thread, Step step, Time time, bool timed) {
  step.kind = Step::Kind::kBegin;
  if (state.begun) {
    using Extent = UntracedRuns::Extent;
    const Extent untraced = timed ? untraced_.between(thread, state.time, time) : Extent::kNone;
    const auto fit = state.continuity.resume(step);
    if (untraced == Extent::kWhole || fit == Continuity::Fit::kNone ||
        (untraced == Extent::kPart && fit != Continuity::Fit::kExact)) {
      gap(state, {&thread, 0, Gap::Reason::kNotRecorded, "not recorded: it ran outside the trace"},
          state.time);
    }
  }
  state.begun = true;
  state.time = time;
  if (state.stack) state.stack->apply(step, time);
}

void Replay::gap(ThreadState& state, Gap gap, Time time) {
  state.time = time;
  if (state.stack) state.stack->apply({.kind = Step::Kind::kGap}, time);
  if (std::exchange(state.in_gap, true)) return;
  FlowTotals::PerThread& totals = totals_.threads[gap.thread->index];
  ++totals.gaps;
  totals.last_ip = 0;
  gap.time = time;
  sink_.gap(gap);
}

FlowTotals Replay::finish() {
  drain(kForever);
  for (const auto& state : threads_) {
    if (state && state->stack) state->stack->finish();
  }
  for (const FlowTotals::PerThread& thread : totals_.threads) {
    totals_.instructions += thread.instructions;
    totals_.gaps += thread.gaps;
  }
  return std::move(totals_);
}

}  // namespace itrace::decode
