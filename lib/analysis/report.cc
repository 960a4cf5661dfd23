#include "lib/analysis/report.h"

#include <algorithm>
#include <map>
#include <set>

#include "itrace/v1/details.pb.h"
#include "lib/analysis/activities.h"
#include "lib/analysis/cause.h"
#include "lib/analysis/sections.h"
#include "lib/base/text.h"
#include "lib/snapshot/kinds.h"
#include "lib/snapshot/manifest.h"

namespace itrace::analysis {
namespace {

using decode::Recording;

const std::optional<Sample>& first_sample(const Recording& recording, const Report& report) {
  return report.has_fault() ? recording.fault_sample : recording.trigger_sample;
}

// Null if no thread set the trigger off, or the filter leaves it or its moment out.
const Thread* trigger_thread(const Inquiry& inquiry, const Report& report) {
  const v1::Trigger& trigger = report.trigger();
  const Recording& recording = inquiry.recording();
  const std::int32_t tid = trigger.tid() != 0 ? trigger.tid() : trigger.pid();
  if (tid == 0 || trigger.kind() == TriggerKind::kManual) return nullptr;
  const auto& sample = first_sample(recording, report);
  const Thread* thread = sample ? sample->thread : recording.thread_at(tid, trigger.time_ns());
  const decode::Filter& filter = inquiry.filter();
  const bool wanted = thread != nullptr && filter.wants(*thread) && filter.wants(trigger.time_ns());
  return wanted ? thread : nullptr;
}

void explain_trigger(Inquiry& inquiry, const Thread& thread, const ReportOptions& options,
                     Report& report) {
  const v1::Trigger& trigger = report.trigger();
  const bool overran = trigger.start_ns() != 0 && trigger.start_ns() < trigger.time_ns();
  const Span span{overran ? std::max(trigger.start_ns(), inquiry.filter().from) : report.start_ns(),
                  trigger.time_ns()};
  report.set_start_ns(std::min(span.start, span.end));
  report.set_end_ns(span.end);
  describe(thread, *report.mutable_thread());
  if (trigger.kind() == TriggerKind::kCrash && !options.full)
    inquiry.concentrate_on(*thread.process);

  if (const auto& sample = first_sample(inquiry.recording(), report)) {
    inquiry.stacks().describe_user_stack(*sample, *report.mutable_stack());

  } else if (!options.stack_only) {
    locate(inquiry, thread, span.end, *report.mutable_stack());
  }
  if (trigger.kind() == TriggerKind::kCrash) add_diagnosis(inquiry, report);
  if (options.stack_only) return;
  if (const auto& fault = first_sample(inquiry.recording(), report);
      fault && report.has_fault_address() && !options.discreet) {
    const std::string origin = explain_origin(inquiry, *fault, report.fault_address());
    if (!origin.empty()) report.add_diagnosis(origin);
  }
  add_oom_diagnosis(report);
  if (trigger.kind() == TriggerKind::kExit) add_exit_diagnosis(report);
  *report.mutable_log() = inquiry.recording().details->log();
  const Focus focus = overran ? Focus::kLongest : Focus::kLatest;
  inquiry.calls().add_calls(thread, span, focus, report);
  add_timeline(inquiry, thread, span, focus, report);
  if (overran) add_time_spent(inquiry, thread, span, report);
  if (overran) add_critical_path(inquiry, thread, span, report);
  if (trigger.kind() == TriggerKind::kStall) {
    add_thread_groups(inquiry, thread.process, report);
  } else {
    add_other_threads(inquiry, thread, span.end, report);
  }
  if (trigger.kind() == TriggerKind::kOom || options.full)
    add_overview(inquiry, span, options, report);
}

// Adds the last calls of the thread that ran most while there is a trace, or of the next that
// has any.
void add_busiest_calls(Inquiry& inquiry, Span span, Report& report) {
  constexpr std::size_t kAttempts = 8;
  const Recording& recording = inquiry.recording();
  Span traced{decode::kForever, span.end};
  std::set<std::int32_t> followed;
  for (const decode::TraceStream& trace : recording.traces) {
    traced.start = std::min(traced.start, std::max(trace.start, span.start));
    followed.insert(trace.tid);
    for (const auto& owner : trace.owners) {
      if (owner.second != nullptr) followed.insert(owner.second->tid);
    }
  }
  std::vector<std::pair<Time, const Thread*>> threads;
  for (const Thread& thread : recording.threads) {
    if (thread.tid != 0 && inquiry.filter().wants(thread) && followed.contains(thread.tid)) {
      threads.emplace_back(inquiry.schedule().cpu_time(thread, traced), &thread);
    }
  }
  std::stable_sort(threads.begin(), threads.end(),
                   [](const auto& a, const auto& b) { return a.first > b.first; });
  threads.resize(std::min(threads.size(), kAttempts));
  for (const auto& entry : threads) {
    if (report.calls().empty())
      inquiry.calls().add_calls(*entry.second, span, Focus::kLatest, report);
  }
}

void add_history(const Recording& recording, Report& report) {
  const auto add = [&](const char* source, Time start, Time end) {
    Report::History& history = *report.add_history();
    history.set_source(source);
    history.set_start_ns(start);
    history.set_end_ns(std::max(start, end));
  };
  if (!recording.traces.empty()) {
    Span span{decode::kForever, 0};
    for (const decode::TraceStream& trace : recording.traces) {
      if (trace.end != 0) span = {std::min(span.start, trace.start), std::max(span.end, trace.end)};
    }
    add("pt", std::min(span.start, span.end), span.end);
  }
  const auto is_fine = [](const Sample& sample) { return !sample.coarse; };
  if (const auto first = std::ranges::find_if(recording.samples, is_fine);
      first != recording.samples.end())
    add("sampling", first->time, recording.samples.back().time);
  if (!recording.runs.empty()) add("scheduler", recording.runs.front().start, recording.end);
  if (const auto first = std::ranges::find_if(recording.wait_samples, is_fine);
      first != recording.wait_samples.end() && first->time < recording.end)
    add("waits", first->time, recording.end);
  if (recording.history) add(kHistorySource, recording.start, recording.end);
}

}  // namespace

v1::Report make_report(const Recording& recording, const decode::Filter& filter,
                       const ReportOptions& options) {
  Inquiry inquiry{recording, filter, options.full};
  if (options.discreet) inquiry.be_discreet();
  Report report;
  if (recording.manifest) {
    report.set_id(recording.manifest->id());
    *report.mutable_time() = recording.manifest->time();
    *report.mutable_trigger() = recording.manifest->trigger();
  }
  report.set_hostname(valid_utf8(recording.hostname));
  const Span span = inquiry.span();
  report.set_start_ns(std::min(span.start, span.end));
  report.set_end_ns(span.end);

  if (const v1::Fault* fault = confirmed_fault(inquiry, report.trigger()))
    *report.mutable_fault() = *fault;
  // They are of the moment after the recording's end.
  const bool reaches_end = filter.to >= recording.end;
  if (reaches_end && report.trigger().kind() != TriggerKind::kCrash) add_deadlocks(inquiry, report);
  if (const Thread* thread = trigger_thread(inquiry, report)) {
    explain_trigger(inquiry, *thread, options, report);
  } else if (!options.stack_only) {
    // The notes of long waits reach further back than all else.
    const Time since = std::max(filter.from, report.trigger().start_ns());
    if (report.deadlocks().empty()) add_worst_wait(inquiry, {since, span.end}, report);
    if (reaches_end && (options.full || inquiry.is_focused()))
      add_thread_groups(inquiry, nullptr, report);
    add_overview(inquiry, span, options, report);
    if (span.start <= span.end) add_busiest_calls(inquiry, span, report);
  }
  add_history(recording, report);
  add_missing(inquiry, report);
  return report;
}

v1::Summary make_summary(const Recording& recording, const decode::Filter& filter,
                         const ReportOptions& options) {
  const Span span = Span{recording.start, recording.end}.within({filter.from, filter.to});
  const decode::SymbolIndex symbols{recording};
  decode::FlowSink ignore;
  const decode::FlowTotals flow = decode::FlowDecoder{recording, symbols}.decode(
      filter, {decode::FlowOptions::Detail::kCounts, options.jobs, options.progress}, ignore);

  v1::Summary summary;
  summary.set_instructions(flow.instructions);
  summary.set_gaps(flow.gaps);
  summary.set_losses(static_cast<std::uint32_t>(recording.losses.size()));
  summary.set_start_ns(std::min(span.start, span.end));
  summary.set_end_ns(span.end);

  // A thread that called exec is counted once, under its last name.
  std::map<std::pair<std::int32_t, std::int32_t>, v1::Summary::PerThread> rows;
  std::vector<v1::Summary::PerThread*> row_by_index(recording.threads.size());
  const auto row_of = [&](const Thread& thread) -> v1::Summary::PerThread& {
    v1::Summary::PerThread*& row = row_by_index[thread.index];
    if (row == nullptr) {
      row = &rows[{thread.process->pid, thread.tid}];
      describe(thread, *row->mutable_thread());
    }
    return *row;
  };
  for (const Run& run : recording.runs) {
    if (!filter.wants(run)) continue;
    auto& row = row_of(*run.thread);
    row.set_cpu_ns(row.cpu_ns() + span.within({run.start, run.end}).length());
    if (run.switched_out && filter.wants(run.end)) row.set_switches(row.switches() + 1);
  }
  for (const Sample& sample : recording.samples) {
    if (!filter.wants(sample)) continue;
    auto& row = row_of(*sample.thread);
    row.set_samples(row.samples() + 1);
    summary.set_samples(summary.samples() + 1);
  }
  for (std::size_t index = 0; index < flow.threads.size(); ++index) {
    const auto& counts = flow.threads[index];
    if (counts.instructions == 0 && counts.gaps == 0) continue;
    auto& row = row_of(recording.threads[index]);
    row.set_instructions(row.instructions() + counts.instructions);
    row.set_gaps(row.gaps() + counts.gaps);
  }

  std::set<std::int32_t> pids;
  for (auto& entry : rows) {
    v1::Summary::PerThread& row = entry.second;
    if (row.thread().tid() == 0) continue;
    pids.insert(row.thread().pid());
    summary.set_switches(summary.switches() + row.switches());
    *summary.add_per_thread() = std::move(row);
  }
  summary.set_threads(static_cast<std::uint32_t>(summary.per_thread_size()));
  summary.set_processes(static_cast<std::uint32_t>(pids.size()));
  auto& listed = *summary.mutable_per_thread();
  std::stable_sort(listed.pointer_begin(), listed.pointer_end(), [](const auto* a, const auto* b) {
    return std::tuple{a->instructions(), a->samples(), a->cpu_ns()} >
           std::tuple{b->instructions(), b->samples(), b->cpu_ns()};
  });
  return summary;
}

}  // namespace itrace::analysis
