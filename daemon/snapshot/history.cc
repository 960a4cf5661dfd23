#include "daemon/snapshot/history.h"

#include <algorithm>
#include "daemon/rings/losses.h"
#include "lib/snapshot/kinds.h"

namespace itrace {

bool concerns(const v1::Loss& loss, std::string_view source, std::uint32_t cpu) {
  return (loss.source() == source || loss.source() == "all") &&
         (!loss.has_cpu() || loss.cpu() == cpu);
}

std::uint64_t complete_since(const CopiedRing& ring, Bytes records) {
  if (ring.skipped_since_ns() != 0) return ring.skipped_since_ns();
  if (!ring.records_wrapped()) return ring.opened_ns();
  return records.empty() ? ring.end_ns() : origin_of(records.first(header_of(records).size)).time;
}

HistoryBuilder::HistoryBuilder(const SnapshotInput& snapshot, Selector& chooser,
                               PrivacyGuard& privacy, std::uint64_t earliest_ns)
    : input(snapshot), selector(chooser), guard(privacy) {
  const v1::Snapshot& header = input.job.header();
  const std::uint64_t asked = header.trigger().time_ns();
  for (const std::string& record : input.testimony->runtime_records)
    runtimes.learn(bytes_of(record), asked);
  const std::uint64_t last = header.selection().last_ns();
  cutoff_ = last != 0 && last < asked ? asked - last : 0;
  if (earliest_ns <= cutoff_) return;
  history.losses.push_back(
      make_loss({"all",
                 {},
                 LossReason::kNoRoom,
                 "the store had no room for earlier history; free some space, or raise its limits"},
                cutoff_, earliest_ns));
  cutoff_ = earliest_ns;
}

bool HistoryBuilder::wants_cpu(std::uint32_t cpu) const {
  const auto& cpus = input.job.header().selection().cpus();
  return cpus.empty() || std::find(cpus.begin(), cpus.end(), cpu) != cpus.end();
}

std::vector<const CopiedRing*> HistoryBuilder::rings(const Capture& capture, GroupKind kind) const {
  std::vector<const CopiedRing*> chosen;
  for (const CopiedRing& ring : capture.index().rings()) {
    if (GroupKind{ring.kind()} == kind && wants_cpu(ring.cpu())) chosen.push_back(&ring);
  }
  return chosen;
}

// Switches hold nothing but pids and times.
bool HistoryBuilder::wants(const SwitchRecord& change) {
  const auto is_kept = [&](ThreadBody thread) {
    return selector.at(thread.pid, thread.tid, change.time_ns) == Selector::Verdict::kKeep;
  };
  return change.time_ns >= cutoff_ &&
         (!selector.narrows() || is_kept(change.from) || is_kept(change.to));
}

History HistoryBuilder::finish() {
  const v1::Trigger& trigger = input.job.header().trigger();
  note_activity({trigger.pid(), trigger.tid()}, trigger.time_ns(), trigger.time_ns(), true);
  add_known_losses();
  runtimes.finish(history.details);
  std::stable_sort(
      history.coverage.begin(), history.coverage.end(),
      [](const v1::Coverage& a, const v1::Coverage& b) { return a.source() < b.source(); });
  return std::move(history);
}

void HistoryBuilder::keep(TimedRecord record, v1::Coverage* coverage) {
  history.file.records.push_back(record);
  if (coverage == nullptr) return;
  coverage->set_records(coverage->records() + 1);
  coverage->set_bytes(coverage->bytes() + record.size());
}

v1::Coverage& HistoryBuilder::add_coverage(const CopiedRing& ring, bool wrapped) {
  v1::Coverage& coverage = history.coverage.emplace_back();
  coverage.set_source(std::string{name_of(GroupKind{ring.kind()})});
  coverage.set_cpu(ring.cpu());
  coverage.set_wrapped(wrapped);
  return coverage;
}

v1::Coverage& HistoryBuilder::cover_records(const CopiedRing& ring) {
  v1::Coverage& coverage = add_coverage(ring, ring.records_wrapped());
  const std::uint64_t start =
      std::max(cutoff_, complete_since(ring, input.rest->bytes(ring.records())));
  std::uint64_t end = ring.end_ns();
  for (const v1::Loss& loss : input.losses) {
    if (loss.end_ns() == 0 && loss.reason() != LossReason::kUnavailable &&
        concerns(loss, coverage.source(), ring.cpu())) {
      end = std::min(end, loss.start_ns());
    }
  }
  note_start(start);
  if (start > end) return coverage;
  coverage.set_start_ns(start);
  coverage.set_end_ns(end);
  return coverage;
}

void HistoryBuilder::note_activity(ThreadBody thread, std::uint64_t start_ns, std::uint64_t end_ns,
                                   bool needs_code) {
  for (const Process* process = input.processes.at(thread.pid, end_ns); process != nullptr;
       process = input.processes.at(thread.pid, process->start_ns - 1)) {
    if (selector.at(thread.pid, thread.tid, std::max(start_ns, process->start_ns)) ==
        Selector::Verdict::kKeep) {
      Activity& activity = history.active[process];
      activity.tids.insert(thread.tid);
      activity.needs_code |= needs_code;
    }
    if (process->start_ns <= start_ns) break;
  }
}

void HistoryBuilder::add_known_losses() {
  const std::uint64_t copied = input.rest->index().clock().perf_ns();
  if (input.rest->index().unfinished()) {
    history.losses.push_back(
        make_loss({"all",
                   {},
                   LossReason::kLostRecords,
                   "the daemon died before it had searched the other CPUs for earlier history"},
                  copied, copied));
  }
  for (const v1::Loss& loss : input.losses) {
    const bool over_before = loss.end_ns() != 0 && loss.end_ns() < std::min(window_start_, copied);
    if (over_before || loss.start_ns() > copied ||
        (loss.has_cpu() && !wants_cpu(loss.cpu()) && loss.source() != "sideband"))
      continue;
    // A brief stop matters only to the history that it interrupted.
    const bool brief = is_blink(loss.reason());
    if (brief && std::none_of(history.coverage.begin(), history.coverage.end(),
                              [&](const v1::Coverage& span) {
                                return concerns(loss, span.source(), span.cpu()) &&
                                       loss.end_ns() > span.start_ns() &&
                                       loss.end_ns() < span.end_ns();
                              })) {
      continue;
    }
    history.losses.push_back(loss);
  }
  std::stable_sort(
      history.losses.begin(), history.losses.end(),
      [](const v1::Loss& a, const v1::Loss& b) { return a.start_ns() < b.start_ns(); });
}

}  // namespace itrace
