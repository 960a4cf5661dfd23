#include "lib/past/company.h"

#include <algorithm>

#include "lib/pt/flow.h"

namespace itrace::past {

using decode::kClockDrift;
using decode::Time;

Company::Company(const decode::Recording& recording, const decode::Thread& thread) {
  const auto is_other = [&](const decode::Thread& other) {
    return &other != &thread && other.process == thread.process;
  };
  if (std::ranges::none_of(recording.threads, is_other)) return;
  // What a CPU ran before its first record is not known.
  std::map<std::int32_t, Time> first;
  for (const decode::Run& run : recording.runs) first.try_emplace(run.cpu, run.start);
  Time known_from = first.empty() || !recording.trace_setup.keeps_time ? decode::kForever : 0;
  for (const auto& [cpu, start] : first) known_from = std::max(known_from, start);
  spans_.emplace_back(0, known_from);
  // After a crash they run only to die.
  const Time end = recording.trigger_sample ? recording.trigger_sample->time : decode::kForever;
  for (const decode::Run& run : recording.runs) {
    if (!is_other(*run.thread) || run.start > end) continue;
    if (run.start > spans_.back().second) spans_.emplace_back(run.start, run.end);
    spans_.back().second = std::max(spans_.back().second, run.end);
  }
}

bool Company::within(Time from, Time to) const {
  const auto next =
      std::ranges::lower_bound(spans_, from - std::min(from, kClockDrift), {}, &Span::second);
  return next != spans_.end() && next->first - std::min(next->first, kClockDrift) <= to;
}

}  // namespace itrace::past
