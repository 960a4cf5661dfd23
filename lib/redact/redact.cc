#include "lib/redact/redact.h"

#include <algorithm>
#include <climits>

#include "itrace/v1/redacted.pb.h"
#include "lib/analysis/signature.h"
#include "lib/analysis/stack_namer.h"
#include "lib/base/scratch.h"
#include "lib/export/thread_traces.h"
#include "lib/perf/bare_copy.h"
#include "lib/redact/fields.h"
#include "lib/snapshot/kinds.h"
#include "lib/snapshot/manifest.h"

namespace itrace::redact {
namespace {

using analysis::StackNamer;
using decode::OpenBundleFile;
using decode::Recording;
using decode::Sample;

Result<> write_file(const OpenBundleFile& open, const char* name, std::string_view content) {
  ITRACE_TRY(file, open(name));
  return write_all(file.get(), bytes_of(content));
}

// The process that fired the trigger or, where none did, those that a MATCH chose.
decode::Filter subject_of(const Recording& recording, decode::Filter filter) {
  const v1::Trigger& trigger = recording.manifest->trigger();
  const bool fired = trigger.pid() != 0 && trigger.kind() != TriggerKind::kManual;
  const decode::Thread* cause =
      recording.thread_at(trigger.tid() != 0 ? trigger.tid() : trigger.pid(), trigger.time_ns());
  for (const decode::Thread& thread : recording.threads) {
    if (fired ? cause == nullptr || thread.process != cause->process
              : recording.manifest->selection().match().empty())
      filter.threads[thread.index] = false;
  }
  return filter;
}

void add_stacks(analysis::Stacks& stacks, v1::Redacted& redacted) {
  const Recording& recording = stacks.recording();
  std::map<const decode::Process*, StackNamer> namers;
  const auto add = [&](const Sample& sample) {
    if (sample.coarse) return;
    const decode::Process* process = sample.thread->process;
    if (!namers.contains(process))
      namers.try_emplace(process, stacks, StackNamer::Detail::kPlaces, *redacted.add_programs());
    namers.at(process).add(sample);
  };
  for (const auto* samples :
       {&recording.samples, &recording.wait_samples, &recording.thread_samples})
    std::ranges::for_each(*samples, add);
  if (recording.trigger_sample) add(*recording.trigger_sample);
  if (recording.fault_sample) add(*recording.fault_sample);
}

// The recorded packets are those of whole CPUs.
Result<> add_traces(const analysis::Stacks& stacks, const decode::Filter& subject, unsigned jobs,
                    const OpenBundleFile& open, v1::Redacted& redacted) {
  const Recording& recording = stacks.recording();
  if (recording.traces.empty()) return {};
  ITRACE_TRY(traces,
             decode::write_thread_traces(
                 {recording, stacks.symbols(), subject, {.jobs = jobs, .progress = {}}}, open));
  redacted.set_trace_origin_ns(decode::trace_origin(recording));
  for (const decode::ThreadTrace& trace : traces) {
    v1::Redacted::Trace& added = *redacted.add_traces();
    added.set_tid(trace.thread->tid);
    added.set_file(trace.file);
    added.set_start_ns(trace.start);
    added.set_end_ns(trace.end);
  }
  return {};
}

// The recording has merged these two files, so they are read again.
template <typename Message>
Result<> copy_public_part(const Recording& recording, const char* name,
                          const OpenBundleFile& open) {
  const auto file = map_regular_file(recording.folder + "/" + name);
  if (!file && file.error().code == ENOENT) return {};
  if (!file) return fail(file.error());
  Message message;
  if (file->size() > INT_MAX ||
      !message.ParseFromArray(file->bytes().data(), static_cast<int>(file->size())))
    return fail(EBADMSG, std::string{name} + " is damaged");
  message.DiscardUnknownFields();
  return write_file(open, name, public_part(message).SerializeAsString());
}

Result<std::uint64_t> copy_perf_data(const Recording& recording, const OpenBundleFile& open) {
  ITRACE_TRY(original, map_regular_file(recording.folder + "/" + kPerfDataName));
  ITRACE_TRY(copy, open(kPerfDataName));
  const v1::Host& host = recording.manifest->host();
  return write_bare_copy(
      original.bytes(),
      {kNoHost, host.kernel_release(), host.architecture(), host.cpuid(), host.cpu_count()},
      copy.get());
}

void name_places(const v1::Snapshot& original, v1::Snapshot& kept) {
  kept.mutable_host()->set_hostname(original.host().hostname());
  set_pod(pod_of(original.trigger()), *kept.mutable_trigger());
  for (int index = 0; index < kept.processes_size(); ++index)
    set_pod(pod_of(original.processes(index)), *kept.mutable_processes(index));
}

// One that was made for a fleet has those names in its manifest alone.
Result<> copy_without_places(const Recording& recording, const OpenBundleFile& open) {
  std::vector<std::string> names{kRedactedName, kDetailsName, kHistoryName, kSummaryName,
                                 kPerfDataName};
  for (const v1::Redacted::Trace& trace : recording.redacted->traces())
    names.emplace_back(base_name(trace.file()));
  for (const std::string& name : names) {
    const auto file = map_regular_file(recording.folder + "/" + name);
    if (file) ITRACE_CHECK(write_file(open, name.c_str(), text_of(file->bytes())));
    if (!file && file.error().code != ENOENT) return fail(file.error());
  }
  v1::Snapshot manifest = public_part(*recording.manifest);
  manifest.set_perf_data_bytes(recording.manifest->perf_data_bytes());
  ITRACE_TRY(text, manifest_text(manifest));
  return write_file(open, kManifestName, text);
}

}  // namespace

Result<> write_redacted(const Recording& recording, const OpenBundleFile& open,
                        const Options& options) {
  if (!recording.manifest)
    return fail(EINVAL, "it is not a snapshot", "give an id or an .itrace file");
  if (recording.redacted && recording.manifest->host().hostname() != kNoHost)
    return copy_without_places(recording, open);
  if (recording.redacted) return fail(EINVAL, "it is redacted already", "share it as it is");
  ITRACE_TRY(all, decode::Filter::create(recording));
  const decode::Filter subject = subject_of(recording, all);
  v1::Report report = analysis::make_report(
      recording, all, {.jobs = options.jobs, .progress = {}, .discreet = true});
  const decode::Thread* caller =
      recording.thread_at(report.calls_thread().tid(), report.calls_end_ns());

  v1::Redacted redacted;
  *redacted.mutable_findings() = findings_of(report, caller != nullptr && subject.wants(*caller));
  redacted.set_fault_confirmed(report.has_fault());
  analysis::Stacks stacks{recording, false};
  add_stacks(stacks, redacted);
  ITRACE_CHECK(add_traces(stacks, subject, options.jobs, open, redacted));
  ITRACE_CHECK(write_file(open, kRedactedName, redacted.SerializeAsString()));
  ITRACE_CHECK(copy_public_part<v1::Details>(recording, kDetailsName, open));
  ITRACE_CHECK(copy_public_part<v1::History>(recording, kHistoryName, open));
  if (report.trigger().kind() == TriggerKind::kCrash)
    ITRACE_CHECK(write_file(open, kSummaryName, to_json(analysis::analyse_crash(report))));

  v1::Snapshot manifest = public_part(*recording.manifest);
  if (options.for_fleet) name_places(*recording.manifest, manifest);
  ITRACE_TRY(size, copy_perf_data(recording, open));
  manifest.set_perf_data_bytes(size);
  ITRACE_TRY(text, manifest_text(manifest));
  return write_file(open, kManifestName, text);
}

}  // namespace itrace::redact
