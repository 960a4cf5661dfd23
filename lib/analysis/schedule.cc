#include "lib/analysis/schedule.h"

#include <algorithm>
#include <functional>

#include "itrace/v1/snapshot.pb.h"
#include "lib/snapshot/kinds.h"

namespace itrace::analysis {
namespace {

// What a sample stands for if its event does not count time.
constexpr Time kUsualPeriod = 10'000'000;
constexpr Time kLongestPeriod = 1'000'000'000;

// The time around a sample in which its thread is taken to have run. Timers are late at times.
Span reach_of(const Sample& sample) {
  const bool timed = sample.event->clock && sample.period != 0;
  const Time period = timed ? std::min(sample.period, kLongestPeriod) : kUsualPeriod;
  return {sample.time - std::min(sample.time, period), sample.time + period};
}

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
    : samples_(recording.threads.size()),
      runs_(recording.threads.size()),
      has_history_(recording.history != nullptr),
      log_(recording),
      waits_(recording.threads.size()) {
  for (const Sample& sample : recording.samples) {
    if (sample.event->profile) samples_[sample.thread->index].push_back(&sample);
  }
  for (const Run& run : recording.runs) {
    runs_[run.thread->index].push_back(&run);
    runs_by_cpu_[run.cpu].push_back(&run);
  }
  if (!recording.runs.empty()) complete_ = {recording.runs.front().start, recording.end};
  if (log_.has_wakings()) complete_ = {decode::kForever, recording.end};
  if (recording.manifest) read_manifest(*recording.manifest);
  for (const decode::Loss& loss : recording.losses) {
    if ((loss.source != "scheduler" && loss.source != "all") || loss.start == 0 ||
        loss.reason == LossReason::kCpuOffline) {
      continue;
    }
    (is_blink(loss.reason) ? blinks_ : outages_)
        .push_back({loss.start, loss.end != 0 ? loss.end : decode::kForever});
  }
  std::sort(outages_.begin(), outages_.end(), [](Span a, Span b) { return a.start < b.start; });
}

void Schedule::read_manifest(const v1::Snapshot& manifest) {
  const auto& coverage = manifest.coverage();
  const bool scheduled = std::any_of(coverage.begin(), coverage.end(),
                                     [](const auto& ring) { return ring.source() == "scheduler"; });
  for (const v1::Coverage& ring : coverage) {
    if (log_.has_wakings() && ring.source() == "scheduler" && ring.start_ns() != 0)
      complete_.start = std::min(complete_.start, ring.start_ns());
  }
  for (const v1::Coverage& ring : coverage) {
    // Without the scheduler's rings, the only switches are those that explain the trace.
    if (scheduled ? ring.source() == "scheduler" && ring.wrapped() : ring.source() == "pt") {
      complete_.start = std::max(complete_.start, ring.start_ns());
    }
  }
  const auto cpus = static_cast<std::uint32_t>(manifest.selection().cpus_size());
  if (cpus != 0 && cpus < manifest.host().cpu_count()) complete_ = {};
}

std::optional<Time> Schedule::recorded_since(Time time) const {
  if (complete_.length() == 0 || time < complete_.start) return std::nullopt;
  Time since = complete_.start;
  for (const Span outage : outages_) {
    if (outage.start >= time) break;
    since = std::max(since, outage.end);
  }
  return since <= time ? std::optional{since} : std::nullopt;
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

void Schedule::add_recorded_parts(Wait wait, std::vector<Wait>& waits) const {
  const auto add = [&](const Wait& part, Time outage) {
    const Time length = part.span.within(complete_).length();
    const auto swallows = [&](Span blink) { return blink.within(part.span).length() > length / 2; };
    // A sliver beside a long outage says nothing.
    if (length > outage / 10 && std::none_of(blinks_.begin(), blinks_.end(), swallows)) {
      waits.push_back(part);
    }
  };
  Time last_outage = 0;
  for (const Span outage : outages_) {
    if (outage.start >= wait.span.end || outage.end <= wait.span.start) continue;
    last_outage = outage.within(wait.span).within(complete_).length();
    Wait before = wait;
    before.span.end = outage.start;
    before.waking.reset();
    add(before, last_outage);
    wait.span.start = outage.end;
    wait.began_earlier = true;
  }
  add(wait, last_outage);
}

const std::vector<Wait>& Schedule::all_waits(const Thread& thread) const {
  std::optional<std::vector<Wait>>& known = waits_[thread.index];
  if (known) return *known;
  const std::vector<const Run*>& runs = runs_[thread.index];
  std::vector<Wait> parts;
  if (!runs.empty() && runs.front()->switched_in && thread.start < complete_.start)
    log_.split(thread, nullptr, runs.front(), {complete_.start, runs.front()->start}, parts);
  for (std::size_t index = 0; index < runs.size(); ++index) {
    const Run* next = index + 1 < runs.size() ? runs[index + 1] : nullptr;
    const bool vanishes = next == nullptr && thread.end != decode::kForever;
    const Span whole{runs[index]->end, next != nullptr ? next->start : decode::kForever};
    if (!runs[index]->switched_out || vanishes || whole.end <= complete_.start) continue;
    // It may have run meanwhile on a CPU whose ring has wrapped.
    const bool cut = whole.start < complete_.start;
    const std::size_t first = parts.size();
    log_.split(thread, runs[index], next, {std::max(whole.start, complete_.start), whole.end},
               parts);
    parts[first].began_earlier = cut;
    // Where the switch back is missing, only a waking says when any of this ended.
    if (next != nullptr && !next->switched_in) parts.resize(first + (parts[first].waking ? 1 : 0));
  }
  std::vector<Wait>& waits = known.emplace();
  for (const Wait& part : parts) add_recorded_parts(part, waits);
  const Time not_seen_since = std::max(recorded_since(complete_.end).value_or(decode::kForever),
                                       runs.empty() ? thread.start : runs.back()->end);
  log_.annotate(thread, complete_, not_seen_since, waits);
  return waits;
}

std::vector<Wait> Schedule::waits(const Thread& thread, Span span) const {
  const std::vector<Wait>& all = all_waits(thread);
  std::vector<Wait> waits;
  auto next = std::partition_point(all.begin(), all.end(),
                                   [&](const Wait& wait) { return wait.span.end <= span.start; });
  for (; next != all.end() && next->span.start < span.end; ++next) {
    Wait wait = *next;
    if (wait.note == nullptr)
      span.end = std::min(span.end, std::max(complete_.end, wait.span.start));
    wait.ongoing = wait.span.end > span.end;
    wait.began_earlier &= wait.span.start > span.start;
    wait.span = wait.span.within(span);
    if (wait.span.length() != 0) waits.push_back(wait);
  }
  return waits;
}

const Wait* Schedule::wait_at(const Thread& thread, Time time) const {
  const std::vector<Wait>& all = all_waits(thread);
  const auto next = std::partition_point(all.begin(), all.end(),
                                         [&](const Wait& wait) { return wait.span.end <= time; });
  return next != all.end() && next->span.start <= time ? &*next : nullptr;
}

std::vector<Span> Schedule::holes(const Thread& thread, Span span) const {
  std::vector<Span> known;
  for (const Run* run : runs(thread, span)) known.push_back({run->start, run->end});
  for (const Wait& wait : waits(thread, span)) known.push_back(wait.span);
  for (const Sample* sample : samples(thread, span)) known.push_back(reach_of(*sample));
  std::sort(known.begin(), known.end(), [](Span a, Span b) { return a.start < b.start; });
  std::vector<Span> holes;
  for (const Span part : known) {
    if (part.start > span.start) holes.push_back({span.start, part.start});
    span.start = std::max(span.start, part.end);
  }
  if (span.length() != 0) holes.push_back(span);
  return holes;
}

const Sample* Schedule::sample_at(const Thread& thread, Time time) const {
  const auto earlier = samples(thread, {0, time});
  return !earlier.empty() && reach_of(*earlier.back()).end >= time ? earlier.back() : nullptr;
}

Time Schedule::cpu_time(const Thread& thread, Span span) const {
  Time total = 0;
  for (const Run* run : runs(thread, span)) total += span.within({run->start, run->end}).length();
  // Those of the long history may be older than any run.
  for (const Sample* sample :
       has_history_ ? samples(thread, span) : std::span<const Sample* const>{}) {
    if (sample->coarse && runs(thread, {sample->time, sample->time}).empty())
      total += sample->period;
  }
  return std::min(total, span.length());
}

}  // namespace itrace::analysis
