#include "lib/perf/file_writer.h"

#include <algorithm>
#include <array>
#include <map>

#include "lib/base/fd.h"
#include "lib/base/units.h"
#include "lib/perf/format.h"

namespace itrace {
namespace {

constexpr std::array<std::uint64_t, 3> kOtherFeatures{};
constexpr std::uint64_t kHeaderSize = sizeof(FileHeader) + sizeof kOtherFeatures;

template <typename... T>
void put(std::string& out, const T&... values) {
  (out.append(text_of(object_bytes(values))), ...);
}

std::string padded(std::string text) {
  text.resize(round_up(text.size() + 1, 64));
  return text;
}

std::string counted(const std::string& text) {
  std::string out;
  put(out, static_cast<std::uint32_t>(padded(text).size()));
  return out + padded(text);
}

std::uint64_t trace_size(const PerfFileWriter::Trace& trace) {
  std::uint64_t size = 0;
  for (const Bytes piece : trace.pieces) size += piece.size();
  return size;
}

std::string pt_records(const std::vector<std::uint64_t>& info) {
  std::string out;
  if (info.empty()) return out;
  const TimeConversion time = time_conversion_of(info);
  constexpr std::uint64_t kZero = 0;
  // After shift, multiplier and zero: cycles, mask, and cap_user_time_zero with its padding.
  put(out, perf_event_header{kRecordTimeConv, 0, 56}, time.shift, time.multiplier, time.zero, kZero,
      kZero, std::uint64_t{1});

  put(out,
      perf_event_header{kRecordAuxtraceInfo, 0, static_cast<std::uint16_t>(16 + 8 * info.size())},
      std::uint64_t{kIntelPt});
  for (const std::uint64_t word : info) put(out, word);
  return out;
}

std::map<PerfFeature, std::string> describe_features(const PerfFileWriter& file,
                                                     std::uint64_t first_trace) {
  std::map<PerfFeature, std::string> features{
      {kFeatureHostname, counted(file.host.name)},
      {kFeatureOsRelease, counted(file.host.kernel_release)},
      {kFeatureArch, counted(file.host.architecture)},
      {kFeatureCpuid, counted(file.host.cpuid)}};
  put(features[kFeatureCpuCount], file.host.cpu_count, file.host.cpu_count);
  for (const PerfFileWriter::BuildId& entry : file.build_ids) {
    std::array<char, 24> id{};
    id[20] = static_cast<char>(entry.id.copy(id.data(), 20));
    const std::string path = padded(entry.path);
    const int mode = entry.kernel ? PERF_RECORD_MISC_KERNEL : PERF_RECORD_MISC_USER;
    put(features[kFeatureBuildId],
        perf_event_header{0, static_cast<std::uint16_t>(mode | kBuildIdHasSize),
                          static_cast<std::uint16_t>(36 + path.size())},
        std::int32_t{-1}, id);
    features[kFeatureBuildId] += path;
  }
  std::string& names = features[kFeatureEventDesc];
  put(names, static_cast<std::uint32_t>(file.events.size()), kAttrSize);
  for (const PerfFileWriter::Event& event : file.events) {
    names += text_of(attr_bytes(event.attr));
    put(names, static_cast<std::uint32_t>(event.ids.size()));
    names += counted(event.name);
    for (const std::uint64_t id : event.ids) put(names, id);
  }
  if (file.traces.empty()) return features;
  put(features[kFeatureAuxtraceIndex], std::uint64_t{file.traces.size()});
  for (const PerfFileWriter::Trace& trace : file.traces) {
    put(features[kFeatureAuxtraceIndex], Section{first_trace, sizeof(AuxtraceRecord)});
    first_trace += sizeof(AuxtraceRecord) + round_up(trace_size(trace), 8);
  }
  return features;
}

// All of the file but its records and traces.
struct Frame {
  std::string before;
  std::string after;
  std::uint64_t size = 0;
};

Frame make_frame(const PerfFileWriter& file) {
  std::string ids;
  std::string attrs;
  for (const PerfFileWriter::Event& event : file.events) {
    attrs += text_of(attr_bytes(event.attr));
    put(attrs, Section{kHeaderSize + ids.size(), 8 * event.ids.size()});
    for (const std::uint64_t id : event.ids) put(ids, id);
  }
  const std::string opening = pt_records(file.pt_info);
  FileHeader header;
  header.size = kHeaderSize;
  header.attr_size = kAttrSize + sizeof(Section);
  header.attrs = {kHeaderSize + ids.size(), attrs.size()};
  header.data = {header.attrs.offset + attrs.size(), opening.size()};
  for (const TimedRecord& record : file.records) header.data.size += record.size();
  const auto features = describe_features(file, header.data.offset + header.data.size);
  for (const PerfFileWriter::Trace& trace : file.traces)
    header.data.size += sizeof(AuxtraceRecord) + round_up(trace_size(trace), 8);

  // A table of the features follows the data at once, in the order of their bits.
  Frame frame;
  frame.size = header.data.offset + header.data.size + features.size() * sizeof(Section);
  for (const auto& [bit, bytes] : features) {
    header.features |= std::uint64_t{1} << bit;
    put(frame.after, Section{frame.size, bytes.size()});
    frame.size += bytes.size();
  }
  for (const auto& [bit, bytes] : features) frame.after += bytes;
  put(frame.before, header, kOtherFeatures);
  frame.before += ids + attrs + opening;
  return frame;
}

// Has the disk work on each chunk while the next is filled, so that little is left for fsync.
class Output {
 public:
  explicit Output(int fd) : fd_(fd) { buffer_.reserve(kChunk); }

  void add(Bytes bytes) {
    while (!bytes.empty()) {
      const std::size_t part = std::min(bytes.size(), kChunk - buffer_.size());
      buffer_ += text_of(bytes.first(part));
      bytes = bytes.subspan(part);
      if (buffer_.size() == kChunk) flush();
    }
  }

  Result<> finish() {
    flush();
    return outcome_;
  }

 private:
  static constexpr std::size_t kChunk = kMiB;

  void flush() {
    if (outcome_) outcome_ = write_all(fd_, bytes_of(buffer_));
    const auto size = static_cast<off_t>(buffer_.size());
    if (outcome_) ::sync_file_range(fd_, written_, size, SYNC_FILE_RANGE_WRITE);
    written_ += size;
    buffer_.clear();
  }

  int fd_;
  std::string buffer_;
  off_t written_ = 0;
  Result<> outcome_;
};

}  // namespace

void PerfFileWriter::add_event(const std::string& name, const perf_event_attr& attr,
                               std::uint64_t id) {
  const auto same = std::find_if(events.begin(), events.end(), [&](const Event& event) {
    return text_of(attr_bytes(event.attr)) == text_of(attr_bytes(attr));
  });
  (same != events.end() ? *same : events.emplace_back(Event{name, attr, {}})).ids.push_back(id);
}

std::uint64_t PerfFileWriter::size() const { return make_frame(*this).size; }

Result<> PerfFileWriter::write(int fd) const {
  const Frame frame = make_frame(*this);
  Output out{fd};
  out.add(bytes_of(frame.before));
  std::vector<std::uint8_t> room;
  for (const TimedRecord& record : records) {
    if (header_of(record.bytes).type == PERF_RECORD_SAMPLE) {
      out.add(record.shortened(room));
      continue;
    }
    const bool is_switch = header_of(record.bytes).type == PERF_RECORD_SWITCH_CPU_WIDE;
    out.add(record.bytes.first(record.bytes.size() - (is_switch ? sizeof switch_event_id : 0)));
    if (is_switch) out.add(object_bytes(switch_event_id));
  }
  // One record for each CPU: perf would take a second for another snapshot of the same ring.
  AuxtraceRecord record;
  for (const PerfFileWriter::Trace& trace : traces) {
    const std::uint64_t size = trace_size(trace);
    record.size = round_up(size, 8);
    record.reference = trace.tsc;
    record.cpu = trace.cpu;
    out.add(object_bytes(record));
    for (const Bytes piece : trace.pieces) out.add(piece);
    out.add(bytes_of(std::string(record.size - size, '\0')));
    ++record.queue;
  }
  out.add(bytes_of(frame.after));
  return out.finish();
}

}  // namespace itrace
