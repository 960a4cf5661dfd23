#include "lib/export/timeline.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <unordered_map>

#include "itrace/v1/snapshot.pb.h"
#include "lib/analysis/schedule.h"
#include "lib/base/text.h"
#include "lib/recording/sample_choice.h"
#include "lib/unwind/unwinder.h"

namespace itrace::decode {
namespace {

using Kind = Track::Kind;

struct OpenSlice {
  NameId name = 0;
  Time start = 0;
  TrackId track = 0;
};

// Declares tracks and names when they are first used.
class Canvas {
 public:
  Canvas(const Recording& recording, TimelineWriter& writer)
      : recording_(recording), writer_(writer), shift_(timeline_shift(recording)) {}

  TimelineWriter& writer() { return writer_; }
  Time time(Time recorded) const { return std::min(recorded, kForever / 2) + shift_; }

  // A thread keeps its track across exec, and is named for the last program.
  TrackId track(Kind kind, const Thread& thread) {
    const Thread* last = recording_.thread_at(thread.tid, kForever);
    if (last->process->pid != thread.process->pid) last = &thread;
    const TrackId parent = kind == Kind::kThread ? 0 : track(Kind::kThread, thread);
    return find({kind, last, parent, -1}, thread.process->pid, thread.tid);
  }
  // Where the slices go that `parent` has no room for. Part zero is the parent itself.
  TrackId continuation(Kind kind, TrackId parent, std::size_t part) {
    if (part == 0) return parent;
    return find({kind, nullptr, parent, -1, part}, static_cast<std::int32_t>(parent),
                static_cast<std::int32_t>(part));
  }
  // Begins a slice inside those that are `open` on `track`.
  void open(TrackId track, Time time, NameId name, std::vector<OpenSlice>& open) {
    track = continuation(Kind::kCallees, track, open.size() / writer_.depth_limit());
    open.push_back({name, time, track});
    writer_.begin(track, time, name);
  }
  void close(Time time, std::vector<OpenSlice>& open) {
    writer_.end(open.back().track, open.back().start, time, open.back().name);
    open.pop_back();
  }
  TrackId cpu_track(std::int32_t cpu) { return find({Kind::kCpu, nullptr, 0, cpu}, 0, cpu); }
  TrackId recording_track() { return find({}, 0, 0); }

  // `make_name` is called only for an identity that is new.
  template <typename MakeName>
  NameId name(const void* identity, const MakeName& make_name) {
    NameId& id = names_[identity];
    if (id == 0) writer_.declare(id = static_cast<NameId>(names_.size()), std::string(make_name()));
    return id;
  }
  NameId name(const char* literal) {
    return name(literal, [literal] { return literal; });
  }

  void slice(TrackId track, Time start, Time end, NameId name) {
    writer_.begin(track, start, name);
    writer_.end(track, start, end, name);
  }

 private:
  TrackId find(const Track& track, std::int32_t pid, std::int32_t number) {
    TrackId& id = tracks_[{track.kind, pid, number}];
    if (id == 0) writer_.declare(id = static_cast<TrackId>(tracks_.size()), track);
    return id;
  }

  const Recording& recording_;
  TimelineWriter& writer_;
  Time shift_;
  std::map<std::tuple<Kind, std::int32_t, std::int32_t>, TrackId> tracks_;
  std::unordered_map<const void*, NameId> names_;
};

// No two events of a thread get the same time, since viewers nest slices by their times alone.
class CallPainter final : public FlowSink {
 public:
  CallPainter(const Recording& recording, Canvas& canvas, const Output& output)
      : canvas_(canvas), output_(output), threads_(recording.threads.size()) {}

  void enter(const FrameEvent& event) override {
    State& state = advance(*event.thread, event.time);
    canvas_.open(state.track, state.now, name_of(event), state.open);
    state.height =
        std::max(state.height, std::min(state.open.size(), canvas_.writer().depth_limit()));
  }

  void leave(const FrameEvent& event) override {
    State& state = advance(*event.thread, event.time);
    if (state.open.empty()) {
      state.first = std::max<Time>(std::min(state.first, canvas_.time(event.start)), 1) - 1;
      const std::size_t part = state.height++ / canvas_.writer().depth_limit();
      canvas_.slice(canvas_.continuation(Kind::kCallers, state.track, part), state.first, state.now,
                    name_of(event));
      return;
    }
    canvas_.close(state.now, state.open);
  }

  void gap(const Gap& gap) override {
    const State& state = advance(*gap.thread, gap.time);
    canvas_.writer().instant(state.track, state.now, "gap", gap.detail);
  }

  bool done() const override { return output_.failed(); }

 private:
  struct State {
    TrackId track = 0;
    Time first = 0;
    std::size_t height = 0;  // Of all that a frame older than the trace would enclose.
    Time now = 0;
    std::vector<OpenSlice> open;
  };

  State& advance(const Thread& thread, Time time) {
    State& state = threads_[thread.index];
    state.now = std::max(state.now + 1, canvas_.time(time));
    if (state.track == 0) {
      state.track = canvas_.track(Kind::kThread, thread);
      state.first = state.now;
    }
    return state;
  }

  NameId name_of(const FrameEvent& event) {
    return canvas_.name(event.routine, [&] { return event.routine->name; });
  }

  Canvas& canvas_;
  const Output& output_;
  std::vector<State> threads_;
};

// Draws samples as a flame chart: a frame lasts for as long as successive samples have it.
class SamplePainter {
 public:
  SamplePainter(const ExportJob& job, Canvas& canvas)
      : job_(job),
        canvas_(canvas),
        choice_(job.recording, SampleChoice::Use::kChart),
        threads_(job.recording.threads.size()) {}

  void paint(const Output& output) {
    const std::vector<Sample>& samples = job_.recording.samples;
    if (choice_.empty()) return;
    const Time usual = usual_interval();
    Unwinder unwinder{job_.symbols};
    for (std::size_t i = 0; i < samples.size() && !output.failed(); ++i) {
      const Sample& sample = samples[i];
      if (job_.options.progress && i % kSamplesPerReport == 0) {
        job_.options.progress(i, samples.size());
      }
      if (!wants(sample)) continue;
      const std::vector<StackFrame>& frames = unwinder.unwind(sample).frames;
      stack_.clear();
      for (auto frame = frames.rbegin(); frame != frames.rend(); ++frame) {
        stack_.push_back(canvas_.name(frame->identity(), [&] { return frame->name(); }));
      }
      const bool timed = sample.event->clock && sample.period != 0;
      add(sample, timed ? std::min<Time>(sample.period, kForever / 8) : usual);
    }
    for (State& state : threads_) close(state, 0, state.until);
  }

 private:
  struct State {
    TrackId track = 0;
    Time now = 0;
    Time until = 0;  // When the last sample's turn is over.
    std::vector<OpenSlice> open;
  };

  // The idle task is on many CPUs at once.
  bool wants(const Sample& sample) const {
    return choice_.takes(sample) && sample.thread->tid > 0 && job_.filter.wants(sample);
  }

  // The median time between two samples of one thread.
  Time usual_interval() const {
    std::vector<Time> last(threads_.size());
    std::vector<Time> intervals;
    for (const Sample& sample : job_.recording.samples) {
      if (!choice_.takes(sample)) continue;
      const Time before = std::exchange(last[sample.thread->index], sample.time);
      if (before != 0 && before != sample.time) intervals.push_back(sample.time - before);
    }
    if (intervals.empty()) return 1'000'000;
    const auto middle = intervals.begin() + static_cast<std::ptrdiff_t>(intervals.size() / 2);
    std::nth_element(intervals.begin(), middle, intervals.end());
    return std::min(*middle, kForever / 8);
  }

  void add(const Sample& sample, Time interval) {
    State& state = threads_[sample.thread->index];
    if (state.track == 0) {
      const bool traced = !job_.recording.traces.empty();
      state.track = canvas_.track(traced ? Kind::kSamples : Kind::kThread, *sample.thread);
    }
    const Time time = canvas_.time(sample.time);
    canvas_.writer().sample(sample, time, stack_);
    if (time > state.until + interval / 2) close(state, 0, state.until);
    std::size_t shared = 0;
    while (shared < state.open.size() && shared < stack_.size() &&
           state.open[shared].name == stack_[shared]) {
      ++shared;
    }
    close(state, shared, time);
    for (const NameId name : std::span{stack_}.subspan(shared)) {
      state.now = std::max(state.now + 1, time);
      canvas_.open(state.track, state.now, name, state.open);
    }
    state.until =
        std::min(time + interval, canvas_.time(std::max(sample.thread->end, sample.time)));
  }

  void close(State& state, std::size_t kept, Time time) {
    while (state.open.size() > kept) {
      state.now = std::max(state.now + 1, time);
      canvas_.close(state.now, state.open);
    }
  }

  const ExportJob& job_;
  Canvas& canvas_;
  SampleChoice choice_;
  std::vector<State> threads_;
  std::vector<NameId> stack_;
};

void paint_runs(const ExportJob& job, Canvas& canvas) {
  std::vector<const Run*> last_runs(job.recording.threads.size());
  const auto paint = [&](TrackId track, Time start, Time end, NameId name) {
    start = canvas.time(std::max(start, job.filter.from));
    end = canvas.time(std::min(end, job.filter.to));
    // Ends a nanosecond early, so that no rounding makes it overlap the next.
    if (start + 1 < end) canvas.slice(track, start, end - 1, name);
  };
  for (const Run& run : job.recording.runs) {
    const Thread& thread = *run.thread;
    if (thread.tid <= 0 || !job.filter.wants(thread)) continue;
    const Run* last = std::exchange(last_runs[thread.index], &run);
    if (run.cpu >= 0 && job.filter.wants(run)) {
      paint(canvas.cpu_track(run.cpu), run.start, run.end, canvas.name(&thread, [&] {
        return fmt::format("{} {}", label_of(thread), thread.tid);
      }));
    }
    if (!canvas.writer().wants(Kind::kScheduling) || run.end < job.filter.from) continue;
    if ((last != nullptr ? last->end : run.start) > job.filter.to) continue;
    const TrackId track = canvas.track(Kind::kScheduling, thread);

    paint(track, std::max(run.start, last != nullptr ? last->end : 0), run.end,
          canvas.name("running"));
  }
}

// Inside a wait lies its stack.
void paint_waits(const ExportJob& job, Canvas& canvas) {
  if (!canvas.writer().wants(Kind::kScheduling)) return;
  const Recording& recording = job.recording;
  const analysis::Schedule schedule{recording};
  Unwinder unwinder{job.symbols};
  const analysis::Span span{std::max(job.filter.from, recording.start),
                            std::min(job.filter.to, recording.end)};
  for (const Thread& thread : recording.threads) {
    if (thread.tid <= 0 || !job.filter.wants(thread)) continue;
    for (const analysis::Wait& wait : schedule.waits(thread, span)) {
      Time start = canvas.time(wait.span.start);
      Time end = canvas.time(wait.span.end) - 1;
      if (start >= end) continue;
      const TrackId track = canvas.track(Kind::kScheduling, thread);
      std::vector<OpenSlice> open;
      canvas.open(track, start, canvas.name(wait.word()), open);
      if (wait.note != nullptr && wait.note->sample != nullptr) {
        const std::vector<StackFrame>& frames = unwinder.unwind_user(*wait.note->sample).frames;
        for (auto frame = frames.rbegin();
             frame != frames.rend() && start + 2 * open.size() + 2 < end; ++frame)
          canvas.open(track, ++start, canvas.name(frame->identity(), [&] { return frame->name(); }),
                      open);
      }
      for (end -= open.size() - 1; !open.empty(); ++end) canvas.close(end, open);
      const Thread* waker = wait.waking && wait.waking->tid > 0 && !wait.ongoing
                                ? recording.thread_at(wait.waking->tid, wait.span.end)
                                : nullptr;
      if (waker != nullptr && job.filter.wants(*waker))
        canvas.writer().arrow(canvas.track(Kind::kScheduling, *waker), end, track, end + 1);
    }
  }
}

void paint_trigger(const ExportJob& job, Canvas& canvas) {
  if (!job.recording.manifest) return;
  const v1::Trigger& trigger = job.recording.manifest->trigger();
  const Time time = trigger.time_ns() != 0 ? trigger.time_ns() : job.recording.end;
  std::string name = "trigger: " + trigger.kind();
  if (trigger.signal() != 0) name += " " + signal_name(trigger.signal());
  const std::string detail =
      printable(trigger.reason().empty() ? trigger.comm() : trigger.reason());
  canvas.writer().instant(canvas.recording_track(), canvas.time(time), printable(name), detail);
  const Thread* thread = job.recording.thread_at(trigger.tid(), time);
  if (trigger.tid() > 0 && thread != nullptr && job.filter.wants(*thread)) {
    canvas.writer().instant(canvas.track(Kind::kThread, *thread), canvas.time(time),
                            printable(name), detail);
  }
}

void paint_losses(const ExportJob& job, Canvas& canvas) {
  for (const Loss& loss : job.recording.losses) {
    const Time last = loss.end != 0 ? loss.end : kForever;
    if (loss.start > job.filter.to || last < job.filter.from) continue;
    // One that began long ago must not stretch the time axis.
    const Time time = std::max({loss.start, job.recording.start, job.filter.from});
    const TrackId track = loss.cpu >= 0 ? canvas.cpu_track(loss.cpu) : canvas.recording_track();
    canvas.writer().instant(track, canvas.time(time),
                            printable(fmt::format("loss: {} {}", loss.source, loss.reason)),
                            printable(loss.detail));
  }
}

}  // namespace

Time timeline_shift(const Recording& recording) {
  return recording.start < kTimelineLead ? kTimelineLead : 0;
}

std::string label_of(const Thread& thread) {
  return thread.name().empty() ? fmt::format("[{}]", thread.tid) : printable(thread.name());
}

std::string label_of(const Process& process) {
  return process.comm.empty() ? fmt::format("[{}]", process.pid) : printable(process.comm);
}

void write_timeline(const ExportJob& job, TimelineWriter& writer, const Output& output) {
  Canvas canvas{job.recording, writer};
  // Names are known by their addresses, so the decoder must outlive their last use.
  FlowDecoder decoder{job.recording, job.symbols};
  FlowOptions options = job.options;
  options.detail = FlowOptions::Detail::kCalls;
  CallPainter calls{job.recording, canvas, output};
  decoder.decode(job.filter, options, calls);
  SamplePainter{job, canvas}.paint(output);
  paint_runs(job, canvas);
  paint_waits(job, canvas);
  paint_trigger(job, canvas);
  paint_losses(job, canvas);
}

}  // namespace itrace::decode
