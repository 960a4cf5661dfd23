#include "client/itracectl/show/schedule.h"

#include <algorithm>
#include <functional>

#include "itrace/v1/snapshot.pb.h"

namespace itrace::ctl::show {
namespace {

// Those of `items` from the first that is not `early`, up to the first that is `late`.
template <typename T, typename Early, typename Late>
std::span<const T* const> slice(const std::vector<const T*>& items, Early early, Late late) {
  const auto first = std::partition_point(items.begin(), items.end(), early);
  return {first, std::partition_point(first, items.end(), std::not_fn(late))};
}

std::span<const Run* const> overlapping(const std::vector<const Run*>& runs, Span span) {
  return slice(
      runs, [&](const Run* run) { return run->end < span.start; },
      [&](const Run* run) { return run->start > span.end; });
}

}  // namespace

Schedule::Schedule(const decode::Recording& recording)
    : samples_(recording.threads.size()), runs_(recording.threads.size()) {
  for (const Sample& sample : recording.samples) {
    if (sample.event->profile) samples_[sample.thread->index].push_back(&sample);
  }
  if (recording.runs.empty()) return;
  for (const Run& run : recording.runs) {
    runs_[run.thread->index].push_back(&run);
    runs_by_cpu_[run.cpu].push_back(&run);
  }
  complete_ = {recording.runs.front().start, recording.end};
  if (recording.manifest) {
    for (const v1::Coverage& coverage : recording.manifest->coverage()) {
      if (coverage.source() == "scheduler" && coverage.wrapped()) {
        complete_.start = std::max(complete_.start, coverage.start_ns());
      }
    }
  }
  for (const decode::Loss& loss : recording.losses) {
    if ((loss.source == "scheduler" || loss.source == "all") && loss.start != 0 &&
        loss.reason != "cpu_offline") {
      unrecorded_.push_back({loss.start, loss.end != 0 ? loss.end : decode::kForever});
    }
  }
}

std::span<const Sample* const> Schedule::samples(const Thread& thread, Span span) const {
  return slice(
      samples_[thread.index], [&](const Sample* sample) { return sample->time < span.start; },
      [&](const Sample* sample) { return sample->time > span.end; });
}

std::span<const Run* const> Schedule::runs(const Thread& thread, Span span) const {
  return overlapping(runs_[thread.index], span);
}

std::span<const Run* const> Schedule::runs_on(int cpu, Span span) const {
  const auto found = runs_by_cpu_.find(cpu);
  if (found == runs_by_cpu_.end()) return {};
  return overlapping(found->second, span);
}

bool Schedule::mostly_unrecorded(Span span) const {
  return std::any_of(unrecorded_.begin(), unrecorded_.end(),
                     [&](Span loss) { return loss.within(span).length() > span.length() / 2; });
}

std::vector<Wait> Schedule::waits(const Thread& thread, Span span) const {
  span = span.within(complete_);
  const std::vector<const Run*>& runs = runs_[thread.index];
  std::vector<Wait> waits;
  for (std::size_t index = 0; index < runs.size() && runs[index]->end < span.end; ++index) {
    const Run* next = index + 1 < runs.size() ? runs[index + 1] : nullptr;
    const bool ends_properly = next != nullptr ? next->switched_in : thread.end == decode::kForever;
    if (!runs[index]->switched_out || !ends_properly) continue;
    const Span whole{runs[index]->end, next != nullptr ? next->start : decode::kForever};
    const Span part = whole.within(span);
    if (part.length() != 0 && !mostly_unrecorded(part)) {
      waits.push_back({part, runs[index], whole.end > span.end});
    }
  }
  return waits;
}

Time Schedule::cpu_time(const Thread& thread, Span span) const {
  Time total = 0;
  for (const Run* run : runs(thread, span)) total += span.within({run->start, run->end}).length();
  return total;
}

}  // namespace itrace::ctl::show
