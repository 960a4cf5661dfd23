#include "lib/analysis/traced_calls.h"

#include <algorithm>

#include "itrace/v1/redacted.pb.h"
#include "lib/analysis/cut_off.h"
#include "lib/analysis/inquiry.h"
#include "lib/analysis/runtime.h"
#include "lib/base/text.h"
#include "lib/snapshot/kinds.h"

namespace itrace::analysis {
namespace {

using decode::kClockDrift;
using decode::StackFrame;

// How many calls and returns are decoded for each purpose.
constexpr std::size_t kEventsForPlace = 1000;
constexpr std::size_t kEventsForLatest = 20'000;
constexpr std::size_t kEventsForLongest = 400'000;
constexpr std::size_t kCallLines = 100;
constexpr std::size_t kCallLinesInFull = 1000;

const char* outcome(decode::FrameEvent::Cause cause) {
  switch (cause) {
    case decode::FrameEvent::Cause::kEnd:
      return "open";
    case decode::FrameEvent::Cause::kUnwind:
      return "unwound";
    case decode::FrameEvent::Cause::kSwitch:
      return "suspended";
    case decode::FrameEvent::Cause::kGap:
      return "lost";
    default:
      return "returned";
  }
}

}  // namespace

bool TracedCalls::traced(const Thread& thread, Time time) const {
  const auto runs = schedule_.runs(thread, {time, time});
  return std::any_of(recording_.traces.begin(), recording_.traces.end(), [&](const auto& trace) {
    const bool its_own =
        trace.tid > 0 ? trace.tid == thread.tid : runs.empty() || runs.front()->cpu == trace.cpu;
    return its_own && trace.start <= time;
  });
}

decode::FlowTotals TracedCalls::decode_last(const Thread& thread, Time until, std::size_t events,
                                            decode::FlowSink& sink) {
  if (!flow_) flow_.emplace(recording_, stacks_.symbols());
  return flow_->decode_last(thread, until, events, sink);
}

// `trigger` is set if it is this thread's, at `time`.
TracedCalls::TraceEnd TracedCalls::decode_up_to(const Thread& thread, Time time, std::size_t events,
                                                const v1::Trigger* trigger, CallTree& tree) {
  // A thread runs none of its code after a fatal signal, nor is it traced once that has frozen it.
  if (trigger != nullptr && trigger->kind() == TriggerKind::kCrash &&
      (!trigger->handled() || trigger->frozen())) {
    time += kClockDrift;
  }
  if (trigger != nullptr && trigger->kind() == TriggerKind::kFunction &&
      trigger->registers().contains("ip")) {
    const std::uint64_t ip = trigger->registers().at("ip");
    EntryFinder finder{ip, time};
    decode_last(thread, time + kClockDrift, events, finder);
    if (const auto entries = finder.found()) {
      CutOff cut{*entries, tree};
      decode_last(thread, time + kClockDrift, events, cut);
      return {ip, cut.time()};
    }
  }
  const auto last = decode_last(thread, time, events, tree).threads.at(thread.index);
  return {last.last_ip, last.end};
}

StackFrame TracedCalls::frame_at(const Thread& thread, Time time, std::uint64_t address) const {
  if (address == 0) return {};
  return StackFrame::at(
      address,
      stacks_.symbols().user(*thread.process, thread.process->space_at(time), address, time));
}

void TracedCalls::describe_open(const Thread& thread, Time time, Report::Stack& out) {
  if (!traced(thread, time)) return;
  CallTree tree{full_};
  const auto totals = decode_last(thread, time, kEventsForPlace, tree);
  const auto frames = tree.open_frames();
  // A later sample in user code shows that the thread went on where it was not traced.
  const auto& last = totals.threads.at(thread.index);
  const auto samples = schedule_.samples(thread, {last.end + 1, time});
  const bool current = std::all_of(samples.begin(), samples.end(),
                                   [](const Sample* sample) { return sample->in_kernel; });
  std::uint64_t address = last.last_ip;
  for (auto node = frames.rbegin(); current && last.last_ip != 0 && node != frames.rend(); ++node) {
    StackFrame frame = frame_at(thread, time, address);
    // The runtime's inner frames have no nodes, so the address may not be in this function.
    if ((*node)->runtime) frame.place.symbols = nullptr;
    stacks_.add_frame(frame, (*node)->routine->name, out);
    if ((*node)->runtime) out.mutable_frames()->rbegin()->set_runtime(true);
    address = (*node)->call_site;
  }
  if (out.frames().empty()) return;
  out.set_origin("trace");
  out.set_time_ns(time);
}

void TracedCalls::describe_call(const Thread& thread, const CallTree::Line& line,
                                Report::Call& out) const {
  const CallTree::Node& node = *line.node;
  out.set_depth(line.depth);
  out.set_rank(line.rank);
  out.set_start_ns(node.called ? line.start : 0);
  out.set_repeats(line.repeats);
  out.set_gap(node.gap);
  if (node.routine == nullptr) return;
  out.set_duration_ns(line.duration);
  out.set_outcome(outcome(node.left_by));
  out.set_signal_handler(node.signal_handler);
  out.set_calls_inside(node.calls_inside);

  Report::Stack site;
  stacks_.add_frame(frame_at(thread, node.start, node.call_site), "", site);
  // A line in the program says more than one in a header of the runtime that was inlined there.
  const auto own = std::find_if(site.frames().begin(), site.frames().end(),
                                [](const Report::Frame& frame) { return !frame.runtime(); });
  const Report::Frame& source = own != site.frames().end() ? *own : site.frames(0);
  Report::Frame& frame = *out.mutable_frame();
  frame.set_function(node.routine->name);
  if (node.routine->file != nullptr) frame.set_module(valid_utf8(node.routine->file->path()));
  frame.set_address(node.call_site);
  frame.set_file(source.file());
  frame.set_line(source.line());
  frame.set_runtime(analysis::is_runtime(node.routine->file, node.routine->name));
}

void TracedCalls::add_calls(const Thread& thread, Span span, Focus focus, Report& report) {
  if (recording_.traces.empty()) return;
  // The code that a redacted trace needs may not be on this machine.
  if (const auto& saved = recording_.redacted;
      saved && !full_ && filter_.from == 0 && filter_.to >= recording_.end &&
      saved->findings().calls_thread().tid() == thread.tid) {
    *report.mutable_calls() = saved->findings().calls();
    *report.mutable_calls_thread() = saved->findings().calls_thread();
    report.set_calls_end_ns(saved->findings().calls_end_ns());
    if (saved->findings().has_last_instruction())
      *report.mutable_last_instruction() = saved->findings().last_instruction();
    return;
  }
  CallTree tree{full_};
  // A trace without timestamps has all its events at zero.
  const Time until = span.end != 0 ? span.end : decode::kForever;
  const TraceEnd end =
      decode_up_to(thread, until, focus == Focus::kLatest ? kEventsForLatest : kEventsForLongest,
                   report.has_thread() ? &report.trigger() : nullptr, tree);
  const Time since = focus == Focus::kLatest ? filter_.from : span.start;
  for (const auto& line : tree.choose(focus, full_ ? kCallLinesInFull : kCallLines, since)) {
    describe_call(thread, line, *report.add_calls());
  }
  if (report.calls().empty()) return;
  describe(thread, *report.mutable_calls_thread());
  report.set_calls_end_ns(end.time);
  if (end.ip != 0) {
    const StackFrame frame = frame_at(thread, span.end, end.ip);
    Report::Stack last;
    stacks_.add_frame(frame, frame.name(), last);
    *report.mutable_last_instruction() = last.frames(0);
  }
}

}  // namespace itrace::analysis
