// What a report cannot tell, and why.
#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "itrace/v1/history.pb.h"
#include "lib/analysis/sections.h"
#include "lib/base/text.h"
#include "lib/base/units.h"
#include "lib/recording/sample_choice.h"
#include "lib/snapshot/coverage.h"
#include "lib/snapshot/kinds.h"
#include "lib/snapshot/manifest.h"

namespace itrace::analysis {
namespace {

using decode::Recording;

// Says if the rings were too small for the whole of an overrun scope.
void add_overwritten(const v1::Snapshot& manifest, Report& report) {
  std::map<std::string, Time> starts;
  for (const v1::Coverage& coverage : manifest.coverage()) {
    if (!coverage.wrapped() || coverage.start_ns() <= report.start_ns()) continue;
    Time& start = starts[coverage.source()];
    start = std::max(start, std::min(coverage.start_ns(), report.end_ns()));
  }
  starts.erase("pt");  // It is never expected to reach far.
  for (const auto& [source, start] : starts) {
    report.add_missing(fmt::format(
        "On some CPU, the scope's first {} had been overwritten; raise {}.buffer_per_cpu.",
        format_duration(Duration{start - report.start_ns()}), source));
  }
}

void add_withheld(const Inquiry& inquiry, Report& report) {
  constexpr const char* kRemedy = "[privacy] dump_anyway lists exceptions.";
  if (report.has_thread() && !report.trigger().memory_withheld().empty()) {
    report.add_missing(fmt::format("Its stack memory and data registers were withheld: {}. {}",
                                   report.trigger().memory_withheld(), kRemedy));
    return;
  }
  std::set<const decode::Process*> processes;
  for (const Thread& thread : inquiry.recording().threads) {
    const bool shown = !report.has_thread() || thread.process->pid == report.thread().pid();
    if (shown && inquiry.filter().wants(thread) && !thread.process->memory_withheld.empty() &&
        base_name(thread.process->exe) != "itraced-analyst") {
      processes.insert(thread.process);
    }
  }
  if (processes.empty()) return;
  const decode::Process& first = **processes.begin();
  report.add_missing(fmt::format(
      "Stack memory and data registers were withheld from samples of {} (pid {}): {}.{} {}",
      valid_utf8(first.comm), first.pid, first.memory_withheld,
      processes.size() > 1 ? fmt::format(" So were those of {} more.", processes.size() - 1) : "",
      kRemedy));
}

void add_other_cpus(const v1::Snapshot& manifest, Report& report) {
  std::set<std::uint32_t> cpus;
  for (const v1::Coverage& ring : manifest.coverage()) {
    if (ring.source() != kHistorySource) cpus.insert(ring.cpu());
  }
  for (const v1::Loss& loss : manifest.losses()) {
    if (loss.reason() == LossReason::kCpuOffline) cpus.insert(loss.cpu());
  }
  if (cpus.empty() || cpus.size() >= manifest.host().cpu_count()) return;
  report.add_missing(fmt::format("It holds {} of {} CPUs. Threads may have run on the others.",
                                 cpus.size(), manifest.host().cpu_count()));
}

void add_coarse(const Inquiry& inquiry, Report& report) {
  const Recording& recording = inquiry.recording();
  const auto last = std::find_if(
      recording.samples.rbegin(), recording.samples.rend(),
      [&](const Sample& sample) { return sample.coarse && inquiry.filter().wants(sample); });
  if (last == recording.samples.rend() || last->period == 0) return;
  const bool thinned = std::ranges::any_of(recording.history->parts(), &v1::History::Part::thinned);
  const Time until =
      std::find_if(recording.samples.rbegin(), recording.samples.rend(), [](const Sample& sample) {
        return sample.coarse;
      })->time;
  const bool has_fine =
      std::ranges::any_of(recording.samples, [](const Sample& sample) { return !sample.coarse; });
  report.add_missing(fmt::format(
      "{} coarse: the long history has {} samples a second{}, only long waits, and no lines of "
      "native code.",
      has_fine ? fmt::format("All but the last {} is",
                             format_ns(recording.end - std::min(recording.end, until)))
               : "All of it is",
      1'000'000'000 / last->period,
      thinned ? " and at times fewer, as the analyst was behind" : ""));
}

// One sentence for each kind of loss in the report's time, with damage to the file first.
void add_losses(const Inquiry& inquiry, Report& report) {
  const Recording& recording = inquiry.recording();
  std::map<std::pair<bool, std::string>, std::pair<const decode::Loss*, std::size_t>> kinds;
  for (const decode::Loss& loss : recording.losses) {
    const bool elsewhere =
        loss.start >= report.end_ns() || (loss.end != 0 && loss.end <= report.start_ns());
    // These are part of every day's work, and the report's history already reflects them.
    const bool routine =
        loss.reason == LossReason::kSnapshot || loss.reason == LossReason::kFreshStart ||
        loss.reason == LossReason::kUnavailable || loss.reason == LossReason::kFrozen;
    if (loss.source != "file" && (elsewhere || (routine && !inquiry.full()))) continue;
    auto& kind = kinds[{loss.source != "file", loss.reason}];
    kind = {&loss, kind.second + 1};
  }
  for (const auto& entry : kinds) {
    const auto [loss, count] = entry.second;
    const std::string text = valid_utf8(loss->detail.empty() ? loss->reason : loss->detail);
    report.add_missing(count > 1 ? fmt::format("{} (and {} more like it)", text, count - 1) : text);
  }
}

}  // namespace

void add_missing(const Inquiry& inquiry, Report& report) {
  const Recording& recording = inquiry.recording();
  if (report.has_thread()) add_withheld(inquiry, report);
  for (const std::string& advice : inquiry.stacks().advice()) report.add_missing(advice);
  if (recording.redacted)
    report.add_missing(
        "It is redacted: messages, values, the log and the names of files and peers were left "
        "out.");
  if (recording.history) add_coarse(inquiry, report);
  add_losses(inquiry, report);
  const decode::SampleChoice choice{recording, decode::SampleChoice::Use::kProfile};
  for (const std::string& sentence : choice.left_out(inquiry.filter())) {
    report.add_missing(sentence);
  }
  if (!recording.manifest) return;
  if (const std::string text = describe_shortfall(*recording.manifest); !text.empty()) {
    report.add_missing(text);
  }
  const bool asks_why = !report.has_thread() || report.time_spent().blocked_ns() != 0;
  if (asks_why && !recording.runs.empty() && !inquiry.schedule().log().has_wakings())
    report.add_missing(
        "Wakings were not recorded, so whom a thread waited for is not known, and blocked time "
        "includes the wait for a CPU. They need [scheduler] and BPF.");
  add_other_cpus(*recording.manifest, report);
  if (!report.has_thread()) add_withheld(inquiry, report);
  if (report.has_time_spent()) add_overwritten(*recording.manifest, report);
  for (const v1::MissingCode& code : recording.manifest->missing_code()) {
    const auto in_it = [&](const Report::Frame& frame) { return frame.module() == code.path(); };
    const auto& frames = report.stack().frames();
    if (inquiry.full() || std::any_of(frames.begin(), frames.end(), in_it)) {
      report.add_missing(fmt::format("{} was not saved: {}", code.path(), code.reason()));
    }
  }
}

}  // namespace itrace::analysis
