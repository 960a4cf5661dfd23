#include "lib/past/trail.h"

#include <algorithm>

#include "itrace/v1/snapshot.pb.h"
#include "lib/pt/replay.h"
#include "lib/snapshot/kinds.h"

namespace itrace::past {

namespace {

// If so, it may have come to the same place again.
bool has_gone_on(const decode::Recording& recording, const decode::Sample& sample) {
  if (sample.is_last) {
    const auto& manifest = recording.manifest;
    return manifest && manifest->trigger().kind() != TriggerKind::kCrash &&
           manifest->trigger().kind() != TriggerKind::kOom;
  }
  return std::ranges::any_of(recording.runs, [&](const decode::Run& run) {
    return run.thread == sample.thread && run.start > sample.time;
  });
}

}  // namespace

// Until the end, a break's distance is the index of the instruction after it.
class Trail::Collector final : public decode::FlowSink {
 public:
  explicit Collector(Trail& trail) : trail_(trail) {}

  void instructions(const decode::Stretch& stretch) override {
    const std::size_t index = trail_.ips_.size();
    if (!stretch.ips.empty()) {
      if (Break* open = open_break()) open->back = stretch.start;
      trail_.marks_.push_back({index, stretch.start});
      trail_.ips_.insert(trail_.ips_.end(), stretch.ips.begin(), stretch.ips.end());
    }
    if (stretch.stops && open_break() == nullptr) {
      trail_.marks_.push_back({trail_.ips_.size(), stretch.end});
      trail_.breaks_.push_back({trail_.ips_.size(), stretch.next_ip, stretch.end, stretch.end, {}});
    }
  }

  void gap(const decode::Gap& gap) override {
    if (Break* open = open_break()) open->gap = gap.detail;
  }

  Break* open_break() {
    auto& breaks = trail_.breaks_;
    return !breaks.empty() && breaks.back().distance == trail_.ips_.size() ? &breaks.back()
                                                                           : nullptr;
  }

 private:
  Trail& trail_;
};

bool Trail::reaches(Distance distance) {
  constexpr std::size_t kLeast = 1 << 14;
  if ((distance > ips_.size() || breaks_.empty()) && !is_whole_)
    decode(std::min(std::max({kLeast, distance, 4 * ips_.size()}), kLongest));
  return distance <= ips_.size();
}

void Trail::decode(std::size_t count) {
  ips_.clear();
  marks_.clear();
  breaks_.clear();
  Collector collector{*this};
  decoder_.decode_last(*thread_.thread, decode::kForever, count, collector,
                       decode::FlowOptions::Detail::kInstructions);
  if (collector.open_break() == nullptr) breaks_.push_back({ips_.size(), 0, 0, 0, {}});
  for (Break& each : breaks_) each.distance = ips_.size() - each.distance;
  is_whole_ = ips_.size() < count || count == kLongest;
  check_end();
}

// The registers that were saved belong to the trace only if that ends just where they were taken.
void Trail::check_end() {
  constexpr std::uint64_t kSyscallSize = 2;
  Break& end = breaks_.back();
  if (!end.gap.empty()) return;
  const decode::Recording& recording = image_.recording();
  const decode::Sample* sample = thread_.is_current ? thread_.sample : nullptr;
  const auto ip = sample != nullptr ? Registers::of(*sample).ip : std::nullopt;
  if (!ip || (*ip != end.expected_ip && *ip + kSyscallSize != end.expected_ip) ||
      has_gone_on(recording, *sample)) {
    end.gap = "the trace does not end where the registers were saved";
    return;
  }
  end.back = std::max(end.left, sample->time);
  // A thread that waits is woken once more, to die.
  const auto& trigger = recording.trigger_sample;
  const Time until = trigger && sample->is_last ? std::min(end.back, trigger->time) : end.back;
  if (!(trigger && sample == &*trigger) &&
      decode::UntracedRuns{recording}.between(*thread_.thread, end.left, until) !=
          decode::UntracedRuns::Extent::kNone)
    end.gap = "not recorded: it ran on outside the trace";
}

Time Trail::time(Distance distance) const {
  if (distance == 0) return decode::kForever;
  const std::size_t index = ips_.size() - distance;
  const auto next = std::ranges::upper_bound(marks_, index, {}, &Mark::index);
  const Mark& last = *std::prev(next);
  if (next == marks_.end()) return last.time;
  return last.time + (next->time - last.time) / (next->index - last.index) * (index - last.index);
}

Distance Trail::after(Time moment) {
  while (reaches(ips_.size() + (ips_.empty() ? 1 : 0)) && time(ips_.size()) > moment &&
         reaches(ips_.size() + 1)) {
  }
  Distance later = 0;
  for (Distance earlier = ips_.size() + 1; earlier - later > 1;) {
    const Distance middle = later + (earlier - later) / 2;
    (time(middle) > moment ? later : earlier) = middle;
  }
  return later;
}

std::span<const Trail::Break> Trail::breaks(Distance oldest, Distance newest) const {
  return {std::ranges::lower_bound(breaks_, oldest, std::greater{}, &Break::distance),
          std::ranges::upper_bound(breaks_, newest, std::greater{}, &Break::distance)};
}

const Trail::Break* Trail::gap_before(Distance distance) const {
  const auto found = breaks(distance, distance);
  return !found.empty() && !found.front().gap.empty() ? &found.front() : nullptr;
}

}  // namespace itrace::past
