// A profile for pprof, of samples or of waits. It has its names and lines, so pprof needs no code.
#include <google/protobuf/io/gzip_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include <map>

#include "itrace/state/pprof.pb.h"
#include "lib/analysis/stacks.h"
#include "lib/base/text.h"
#include "lib/export/stacks.h"
#include "lib/export/timeline.h"

namespace itrace::decode {
namespace {

using pprof::Profile;

class ProfileBuilder {
 public:
  explicit ProfileBuilder(const ExportJob& job) : stacks_(job.recording, false) {
    text("");
    const analysis::Span span = span_of(job);
    profile_.set_duration_ns(static_cast<std::int64_t>(span.length()));
    if (job.recording.wall_offset)
      profile_.set_time_ns(
          static_cast<std::int64_t>(span.start + static_cast<Time>(*job.recording.wall_offset)));
  }

  Unwinder& unwinder() { return stacks_.unwinder(); }
  const Profile& profile() const { return profile_; }

  // pprof shows the last unless it is told otherwise.
  void measure(const char* name, const char* unit) {
    Profile::Quantity& quantity = *profile_.add_quantities();
    quantity.set_name(text(name));
    quantity.set_unit(text(unit));
  }

  // `state` is empty for a thread that ran.
  void add(const Thread& thread, std::span<const StackFrame> frames, const std::string& state,
           std::uint64_t count, std::uint64_t nanoseconds) {
    std::vector<std::uint64_t> locations;
    for (const StackFrame& frame : frames) locations.push_back(location(frame));
    if (locations.empty()) locations.push_back(location({}));
    const auto [entry, added] = samples_.try_emplace({&thread, state, locations});
    if (added) {
      entry->second = profile_.add_samples();
      entry->second->mutable_locations()->Add(locations.begin(), locations.end());
      entry->second->mutable_values()->Resize(profile_.quantities_size(), 0);
      label("process", label_of(*thread.process), *entry->second);
      label("thread", label_of(thread), *entry->second);
      label("pid", std::to_string(thread.process->pid), *entry->second);
      if (!state.empty()) label("state", state, *entry->second);
    }
    auto& values = *entry->second->mutable_values();
    values[0] += static_cast<std::int64_t>(count);
    if (values.size() > 1) values[1] += static_cast<std::int64_t>(nanoseconds);
  }

 private:
  std::int64_t text(const std::string& words) {
    const auto [entry, added] = texts_.try_emplace(words, profile_.texts_size());
    if (added) profile_.add_texts(printable(words));
    return entry->second;
  }

  void label(const char* key, const std::string& value, Profile::Sample& sample) {
    Profile::Label& added = *sample.add_labels();
    added.set_key(text(key));
    added.set_text(text(value));
  }

  std::uint64_t mapping(const StackFrame& frame) {
    const auto [entry, added] =
        mappings_.try_emplace({frame.file(), frame.kernel}, profile_.mappings_size() + 1);
    if (!added) return entry->second;
    Profile::Mapping& made = *profile_.add_mappings();
    made.set_id(entry->second);
    made.set_file(text(frame.kernel              ? "[kernel]"
                       : frame.file() != nullptr ? frame.file()->path()
                                                 : "[unknown]"));
    made.set_build_id(text(stacks_.build_id_of(frame)));
    made.set_has_functions(true);
    made.set_has_files(true);
    made.set_has_lines(true);
    made.set_has_inlined(true);
    return entry->second;
  }

  std::uint64_t function(const SourceFrame& level) {
    const std::pair key{text(level.function), text(level.file)};
    const auto [entry, added] = functions_.try_emplace(key, profile_.functions_size() + 1);
    if (!added) return entry->second;
    Profile::Function& made = *profile_.add_functions();
    made.set_id(entry->second);
    made.set_name(key.first);
    made.set_file(key.second);
    return entry->second;
  }

  std::uint64_t location(const StackFrame& frame) {
    const auto [entry, added] = locations_.try_emplace(
        {frame.identity(), frame.named, frame.place.position}, profile_.locations_size() + 1);
    if (!added) return entry->second;
    Profile::Location& made = *profile_.add_locations();
    made.set_id(entry->second);
    made.set_mapping(mapping(frame));
    for (SourceFrame level : stacks_.levels_of(frame)) {
      if (level.function.empty()) level.function = frame.name();
      Profile::Line& line = *made.add_lines();
      line.set_function(function(level));
      line.set_line(level.line);
    }
    return entry->second;
  }

  analysis::Stacks stacks_;
  Profile profile_;
  std::unordered_map<std::string, std::int64_t> texts_;
  std::map<std::pair<const CodeFile*, bool>, std::uint64_t> mappings_;
  std::map<std::pair<std::int64_t, std::int64_t>, std::uint64_t> functions_;
  std::map<std::tuple<const void*, const void*, std::uint64_t>, std::uint64_t> locations_;
  std::map<std::tuple<const Thread*, std::string, std::vector<std::uint64_t>>, Profile::Sample*>
      samples_;
};

void add_waits(const ExportJob& job, ProfileBuilder& builder) {
  builder.measure("waits", "count");
  builder.measure("delay", "nanoseconds");
  for_each_wait(job, [&](const analysis::Wait& wait, const Sample* slept) {
    std::span<const StackFrame> frames;
    if (slept != nullptr) frames = builder.unwinder().unwind_user(*slept).frames;
    builder.add(*wait.thread, frames, wait.word(), 1, wait.span.length());
  });
}

Result<> add_samples(const ExportJob& job, ProfileBuilder& builder) {
  const SampleChoice choice{job.recording, SampleChoice::Use::kCount};
  const std::vector<Sample>& samples = job.recording.samples;
  if (choice.empty() && !job.recording.traces.empty())
    return fail(ENODATA, "the recording has no samples", "--format folded adds up its trace");
  builder.measure("samples", "count");
  if (std::ranges::all_of(samples, [&](const Sample& each) {
        return !choice.takes(each) || (each.event->clock && each.period != 0);
      }))
    builder.measure("cpu", "nanoseconds");
  for (const Sample& sample : samples) {
    if (choice.takes(sample) && job.filter.wants(sample))
      builder.add(*sample.thread, builder.unwinder().unwind(sample).frames, "", sample.weight,
                  sample.period);
  }
  return {};
}

Result<> write_pprof(const ExportJob& job, const Destination& to) {
  ProfileBuilder builder{job};
  if (job.off_cpu) add_waits(job, builder);
  if (!job.off_cpu) ITRACE_CHECK(add_samples(job, builder));
  std::string packed;
  google::protobuf::io::StringOutputStream stream{&packed};
  google::protobuf::io::GzipOutputStream gzip{&stream};
  if (!builder.profile().SerializeToZeroCopyStream(&gzip) || !gzip.Close())
    return fail(EFBIG, "the profile is too large", "narrow it with a MATCH or --last");
  to.output.text(packed);
  return {};
}

}  // namespace

const Format kPprofFormat{.name = "pprof",
                          .summary = "A profile of samples or waits, for `go tool pprof`",
                          .shape = Format::Shape::kBinary,
                          .samples = SampleChoice::Use::kCount,
                          .write = write_pprof,
                          .has_off_cpu = true};

}  // namespace itrace::decode
