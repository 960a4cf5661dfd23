// Perfetto's protobuf trace. Debian does not package its schema, and the few messages that are
// needed are stable, so they are encoded by field number.
#include <fmt/core.h>

#include <map>
#include <set>

#include "lib/export/timeline.h"

namespace itrace::decode {
namespace {

// Field numbers, by message, from perfetto_trace.proto.
namespace trace {
constexpr unsigned kPacket = 1;
}
namespace packet {
constexpr unsigned kTimestamp = 8, kSequence = 10, kTrackEvent = 11, kInternedData = 12,
                   kFlags = 13, kTrackDescriptor = 60, kPerfSample = 66;
constexpr unsigned kClearsState = 1, kNeedsState = 2;
}  // namespace packet
namespace track_descriptor {
constexpr unsigned kUuid = 1, kName = 2, kProcess = 3, kThread = 4, kParent = 5;
constexpr unsigned kPid = 1, kTid = 2, kThreadName = 5, kProcessName = 6;
}  // namespace track_descriptor
namespace track_event {
constexpr unsigned kAnnotation = 4, kType = 9, kNameIid = 10, kTrack = 11, kName = 23, kFlow = 47,
                   kEndingFlow = 48;
constexpr unsigned kBegin = 1, kEnd = 2, kInstant = 3;
constexpr unsigned kAnnotationText = 6, kAnnotationName = 10;
}  // namespace track_event
namespace interned {
constexpr unsigned kEventNames = 2, kFunctionNames = 5, kFrames = 6, kCallstacks = 7,
                   kBuildIds = 16, kMappingPaths = 17, kMappings = 19;
constexpr unsigned kIid = 1, kText = 2, kFrameFunction = 2, kFrameMapping = 3, kFramePc = 4,
                   kCallstackFrame = 2, kMappingBuildId = 2, kMappingPath = 7;
}  // namespace interned
namespace perf_sample {
constexpr unsigned kCpu = 1, kPid = 2, kTid = 3, kCallstack = 4, kMode = 5;
constexpr unsigned kKernelMode = 1, kUserMode = 2;
}  // namespace perf_sample

constexpr std::uint64_t kProcessUuids = std::uint64_t{1} << 40;
constexpr std::uint64_t kCpusUuid = kProcessUuids - 1;
constexpr std::size_t kMaxRememberedFrames = 1 << 20;

class Message {
 public:
  Message& number(unsigned field, std::uint64_t value) {
    varint(field << 3);
    varint(value);
    return *this;
  }
  Message& integer(unsigned field, std::int32_t value) {
    return number(field, static_cast<std::uint64_t>(std::int64_t{value}));
  }
  Message& fixed(unsigned field, std::uint64_t value) {
    varint(field << 3 | 1);
    bytes_ += text_of(object_bytes(value));
    return *this;
  }
  Message& text(unsigned field, std::string_view value) {
    varint(field << 3 | 2);
    varint(value.size());
    bytes_ += value;
    return *this;
  }
  Message& message(unsigned field, const Message& value) { return text(field, value.bytes_); }

  Message& clear() {
    bytes_.clear();
    return *this;
  }
  std::string_view bytes() const { return bytes_; }

 private:
  void varint(std::uint64_t value) {
    for (; value >= 0x80; value >>= 7) bytes_ += static_cast<char>(value | 0x80);
    bytes_ += static_cast<char>(value);
  }

  std::string bytes_;
};

Message interned_text(std::uint64_t iid, std::string_view text) {
  return Message{}.number(interned::kIid, iid).text(interned::kText, text);
}

class PerfettoWriter final : public TimelineWriter {
 public:
  explicit PerfettoWriter(Output& output) : output_(output) {
    using namespace interned;  // NOLINT(google-build-using-namespace)
    // Frames come with their names, so one nameless mapping serves them all.
    const Message mapping =
        Message{}.number(kIid, 1).number(kMappingBuildId, 1).number(kMappingPath, 1);
    send(packet_.clear().message(packet::kInternedData,
                                 Message{}
                                     .message(kBuildIds, interned_text(1, ""))
                                     .message(kMappingPaths, interned_text(1, ""))
                                     .message(kMappings, mapping)),
         packet::kClearsState);
  }

  // Perfetto drops what lies deeper than 512 slices, and then ends the wrong ones.
  std::size_t depth_limit() const override { return 500; }

  void declare(TrackId id, const Track& track) override {
    using namespace track_descriptor;  // NOLINT(google-build-using-namespace)
    Message descriptor = Message{}.number(kUuid, id);
    switch (track.kind) {
      case Track::Kind::kThread:
        declare_process(*track.thread->process);
        descriptor.message(kThread, Message{}
                                        .integer(kPid, track.thread->process->pid)
                                        .integer(kTid, track.thread->tid)
                                        .text(kThreadName, label_of(*track.thread)));
        break;
      case Track::Kind::kSamples:
        descriptor.number(kParent, track.parent).text(kName, "samples");
        break;
      case Track::Kind::kScheduling:
        descriptor.number(kParent, track.parent).text(kName, "scheduling");
        break;
      case Track::Kind::kCallees:
        descriptor.number(kParent, track.parent)
            .text(kName, fmt::format("deeper calls {}", track.part));
        break;
      case Track::Kind::kCallers:
        descriptor.number(kParent, track.parent)
            .text(kName, fmt::format("outer calls {}", track.part));
        break;
      case Track::Kind::kCpu:
        if (!std::exchange(has_cpus_, true)) {
          describe(Message{}.number(kUuid, kCpusUuid).text(kName, "CPUs"));
        }
        descriptor.number(kParent, kCpusUuid).text(kName, fmt::format("CPU {}", track.cpu));
        break;
      case Track::Kind::kRecording:
        descriptor.text(kName, "recording");
        break;
    }
    describe(descriptor);
  }

  void declare(NameId id, const std::string& name) override {
    names_.push_back(name);
    intern(Message{}.message(interned::kEventNames, interned_text(id, name)));
  }

  void begin(TrackId track, Time time, NameId name) override {
    send_event(time, start_event(track, track_event::kBegin).number(track_event::kNameIid, name));
  }

  void end(TrackId track, Time /*start*/, Time time, NameId /*name*/) override {
    send_event(time, start_event(track, track_event::kEnd));
  }

  void instant(TrackId track, Time time, std::string_view name, std::string_view detail) override {
    using namespace track_event;  // NOLINT(google-build-using-namespace)
    const Message annotation =
        Message{}.text(kAnnotationName, "detail").text(kAnnotationText, detail);
    send_event(time,
               start_event(track, kInstant).text(kName, name).message(kAnnotation, annotation));
  }

  void arrow(TrackId from, Time start, TrackId to, Time end) override {
    using namespace track_event;  // NOLINT(google-build-using-namespace)
    send_event(start, start_event(from, kInstant).text(kName, "wakes").fixed(kFlow, ++last_flow_));
    send_event(end, start_event(to, kInstant).text(kName, "woken").fixed(kEndingFlow, last_flow_));
  }

  void sample(const Sample& sample, Time time, std::span<const NameId> stack) override {
    using namespace perf_sample;  // NOLINT(google-build-using-namespace)
    if (stack.empty()) return;
    const std::uint64_t callstack = callstack_of(stack);
    event_.clear()
        .integer(kCpu, std::max(sample.cpu, 0))
        .number(kPid, static_cast<std::uint32_t>(sample.thread->process->pid))
        .integer(kTid, sample.thread->tid)
        .number(kCallstack, callstack)
        .number(kMode, sample.in_kernel ? kKernelMode : kUserMode);
    send(packet_.clear().number(packet::kTimestamp, time).message(packet::kPerfSample, event_));
  }

 private:
  void declare_process(const Process& process) {
    using namespace track_descriptor;  // NOLINT(google-build-using-namespace)
    if (!pids_.insert(process.pid).second) return;
    describe(
        Message{}
            .number(kUuid, kProcessUuids + pids_.size())
            .message(kProcess,
                     Message{}.integer(kPid, process.pid).text(kProcessName, label_of(process))));
  }

  std::uint64_t callstack_of(std::span<const NameId> stack) {
    using namespace interned;  // NOLINT(google-build-using-namespace)
    if (remembered_frames_ > kMaxRememberedFrames) {
      callstacks_.clear();
      remembered_frames_ = 0;
    }
    std::uint64_t& iid = callstacks_[{stack.begin(), stack.end()}];
    if (iid != 0) return iid;
    iid = ++last_callstack_;
    remembered_frames_ += stack.size();
    Message data;
    Message callstack = Message{}.number(kIid, iid);
    for (const NameId name : stack) {
      callstack.number(kCallstackFrame, name);
      if (!frames_.insert(name).second) continue;
      data.message(kFunctionNames, interned_text(name, names_[name - 1]));
      data.message(kFrames, Message{}
                                .number(kIid, name)
                                .number(kFrameFunction, name)
                                .number(kFrameMapping, 1)
                                .number(kFramePc, name));
    }
    intern(data.message(kCallstacks, callstack));
    return iid;
  }

  Message& start_event(TrackId track, unsigned type) {
    return event_.clear().number(track_event::kType, type).number(track_event::kTrack, track);
  }
  void send_event(Time time, const Message& event) {
    send(packet_.clear().number(packet::kTimestamp, time).message(packet::kTrackEvent, event));
  }
  void describe(const Message& track) {
    send(packet_.clear().message(packet::kTrackDescriptor, track));
  }
  void intern(const Message& data) { send(packet_.clear().message(packet::kInternedData, data)); }

  void send(Message& body, unsigned flags = packet::kNeedsState) {
    body.number(packet::kSequence, 1).number(packet::kFlags, flags);
    output_.text(framed_.clear().message(trace::kPacket, body).bytes());
  }

  Output& output_;
  // Kept for their memory.
  Message event_;
  Message packet_;
  Message framed_;
  bool has_cpus_ = false;
  std::set<std::int32_t> pids_;
  std::vector<std::string> names_;
  std::set<NameId> frames_;
  std::map<std::vector<NameId>, std::uint64_t> callstacks_;
  std::size_t remembered_frames_ = 0;
  std::uint64_t last_callstack_ = 0;
  std::uint64_t last_flow_ = 0;
};

}  // namespace

const Format kPerfettoFormat{
    .name = "perfetto",
    .summary = "calls, samples and scheduling on one time axis, for ui.perfetto.dev",
    .shape = Format::Shape::kBinary,
    .samples = SampleChoice::Use::kChart,
    .write = [](const ExportJob& job, const Destination& to) -> Result<> {
      PerfettoWriter writer{to.output};
      write_timeline(job, writer, to.output);
      return {};
    }};

}  // namespace itrace::decode
