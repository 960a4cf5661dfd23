#include "lib/recording/readers/redacted_reader.h"

#include <climits>
#include <set>

#include "itrace/v1/redacted.pb.h"
#include "lib/base/scratch.h"
#include "lib/recording/readers/named_stacks.h"
#include "lib/snapshot/manifest.h"

namespace itrace::decode {
namespace {

void add_stacks(const v1::Redacted& redacted, Time trigger, Recording& recording) {
  NamedStackReader reader{recording};
  std::map<std::pair<std::int32_t, Time>, const NamedStack*> by_sample;
  for (const v1::History::Program& program : redacted.programs()) {
    const std::vector<const NamedStack*> stacks = reader.read(program);
    for (const v1::History::Sample& sample : program.samples()) {
      if (sample.stack() < stacks.size())
        by_sample[{sample.tid(), trigger + static_cast<Time>(sample.offset_ns())}] =
            stacks[sample.stack()];
    }
  }
  const auto attach = [&](Sample& sample) {
    sample.named = by_sample[{sample.thread->tid, sample.time}];
  };
  for (auto* samples : {&recording.samples, &recording.wait_samples, &recording.thread_samples}) {
    for (Sample& sample : *samples) attach(sample);
  }
  if (recording.trigger_sample) attach(*recording.trigger_sample);
  if (recording.fault_sample) attach(*recording.fault_sample);
}

Result<> add_traces(const v1::Redacted& redacted, const std::string& folder, Recording& recording) {
  recording.trace_setup.converts_time = true;
  recording.trace_setup.time_zero = redacted.trace_origin_ns();
  // Each is read once, so that a small file cannot ask for endless work.
  std::set<std::string> names;
  for (const v1::Redacted::Trace& trace : redacted.traces()) {
    if (trace.file().find('/') != std::string::npos || !names.insert(trace.file()).second)
      return fail(EBADMSG, "it names a trace twice, or one outside the snapshot");
    const Thread* owner = recording.thread_at(trace.tid(), trace.start_ns());
    if (owner == nullptr) continue;
    ITRACE_TRY(mapping, map_regular_file(folder + "/" + trace.file()));
    recording.traces.push_back({.tid = trace.tid(),
                                .pieces = {{mapping.bytes()}},
                                .owners = {{0, owner}},
                                .start = trace.start_ns(),
                                .end = trace.end_ns()});
    recording.storage.push_back(std::make_shared<Mapping>(std::move(mapping)));
    recording.start = std::min(recording.end != 0 ? recording.start : kForever, trace.start_ns());
    recording.end = std::max(recording.end, trace.end_ns());
  }
  return {};
}

}  // namespace

Result<> add_redacted(const v1::Snapshot& manifest, const std::string& folder,
                      Recording& recording) {
  ITRACE_TRY(file, map_regular_file(folder + "/" + kRedactedName));
  const auto redacted = std::make_shared<v1::Redacted>();
  if (file.size() > INT_MAX ||
      !redacted->ParseFromArray(file.bytes().data(), static_cast<int>(file.size())))
    return fail(EBADMSG, std::string{kRedactedName} + " is damaged", "redact the snapshot again");
  add_stacks(*redacted, manifest.trigger().time_ns(), recording);
  redacted->clear_programs();
  recording.redacted = redacted;
  return add_traces(*redacted, folder, recording);
}

}  // namespace itrace::decode
