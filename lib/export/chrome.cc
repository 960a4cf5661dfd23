// The Trace Event Format's JSON, with one event a line.
#include <fmt/core.h>

#include <set>

#include "lib/export/timeline.h"

namespace itrace::decode {
namespace {

// The format has only processes and threads, so other tracks pose as those, past Linux's ids.
constexpr std::int64_t kMachinePid = 99'999'999;
constexpr std::int64_t kSamplesTid = 90'000'000;
constexpr std::int64_t kRecordingTid = 99'999;

class ChromeWriter final : public TimelineWriter {
 public:
  // Viewers hold times as doubles, which have too few digits for an uptime in nanoseconds.
  ChromeWriter(const Recording& recording, Output& output)
      : output_(output),
        origin_((recording.start + timeline_shift(recording) - kTimelineLead) / kSecond * kSecond) {
    output_.text(fmt::format(
        R"({{"displayTimeUnit":"ns","otherData":{{"origin_seconds":{}}},"traceEvents":[)",
        origin_ / kSecond));
  }

  void finish() { output_.text("\n]}\n"); }

  // Viewers would list one more thread for each.
  bool wants(Track::Kind kind) const override { return kind != Track::Kind::kScheduling; }

  void declare(TrackId /*id*/, const Track& track) override {
    std::int64_t pid = kMachinePid;
    std::int64_t tid = kRecordingTid;
    std::string name = "recording";
    if (track.thread != nullptr) {
      const bool samples = track.kind == Track::Kind::kSamples;
      pid = track.thread->process->pid;
      tid = track.thread->tid + (samples ? kSamplesTid : 0);
      name = label_of(*track.thread) + (samples ? " samples" : "");
    } else if (track.kind == Track::Kind::kCpu) {
      tid = track.cpu;
      name = fmt::format("CPU {}", track.cpu);
    }
    places_.push_back(fmt::format(R"("pid":{},"tid":{})", pid, tid));
    if (named_pids_.insert(pid).second) {
      metadata("process_name",
               track.thread != nullptr ? label_of(*track.thread->process) : "machine");
    }
    metadata("thread_name", name);
  }

  void declare(NameId /*id*/, const std::string& name) override {
    names_.push_back(json_string(name));
  }

  void end(TrackId track, Time start, Time time, NameId name) override {
    start_event(R"({"ph":"X",)", track, start);
    output_.text(R"(,"dur":)");
    microseconds(time - start);
    output_.text(R"(,"name":)");
    output_.text(names_[name - 1]);
    output_.text("}");
  }

  void instant(TrackId track, Time time, std::string_view name, std::string_view detail) override {
    start_event(R"({"ph":"i","s":"t",)", track, time);
    output_.text(fmt::format(R"(,"name":{},"args":{{"detail":{}}}}})", json_string(name),
                             json_string(detail)));
  }

 private:
  void separate() { output_.text(std::exchange(first_, false) ? "\n" : ",\n"); }

  // About the track that was declared last.
  void metadata(std::string_view kind, std::string_view name) {
    separate();
    output_.text(fmt::format(R"({{"ph":"M",{},"ts":0,"name":"{}","args":{{"name":{}}}}})",
                             places_.back(), kind, json_string(name)));
  }

  void start_event(std::string_view opening, TrackId track, Time time) {
    separate();
    output_.text(opening);
    output_.text(places_[track - 1]);
    output_.text(R"(,"ts":)");
    microseconds(time - std::min(time, origin_));
  }

  void microseconds(Time nanoseconds) {
    output_.number(nanoseconds / 1000);
    output_.text(".");
    output_.padded<3>(static_cast<std::uint32_t>(nanoseconds % 1000));
  }

  Output& output_;
  Time origin_;
  bool first_ = true;
  std::vector<std::string> places_;
  std::vector<std::string> names_;
  std::set<std::int64_t> named_pids_;
};

}  // namespace

const Format kChromeFormat{.name = "chrome",
                           .summary = "the same as JSON, for speedscope and chrome://tracing",
                           .shape = Format::Shape::kText,
                           .samples = SampleChoice::Use::kChart,
                           .write = [](const ExportJob& job, const Destination& to) -> Result<> {
                             ChromeWriter writer{job.recording, to.output};
                             write_timeline(job, writer, to.output);
                             writer.finish();
                             return {};
                           }};

}  // namespace itrace::decode
