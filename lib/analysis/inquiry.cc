#include "lib/analysis/inquiry.h"

#include <algorithm>
#include <set>

#include "lib/base/text.h"

namespace itrace::analysis {

void describe(const Thread& thread, Report::Thread& out) {
  out.set_pid(thread.process->pid);
  out.set_tid(thread.tid);
  out.set_name(valid_utf8(thread.name().empty() ? thread.process->comm : thread.name()));
  out.set_process_name(valid_utf8(thread.process->comm));
}

std::uint64_t weight_of(std::span<const Sample* const> samples) {
  std::uint64_t total = 0;
  for (const Sample* sample : samples) total += sample->weight;
  return total;
}

Inquiry::Inquiry(const decode::Recording& recording, const decode::Filter& filter, bool full)
    : recording_(recording),
      filter_(filter),
      full_(full),
      schedule_(recording),
      stacks_(recording, full),
      calls_(stacks_, schedule_, filter, full) {}

Span Inquiry::span() const {
  const Time trigger = recording_.manifest ? recording_.manifest->trigger().time_ns() : 0;
  const Span whole{recording_.start, std::max(recording_.end, trigger)};
  return whole.within({filter_.from, filter_.to});
}

bool Inquiry::is_focused() const {
  constexpr std::size_t kFewProcesses = 8;
  std::set<std::int32_t> pids;
  for (const Thread& thread : recording_.threads) {
    if (thread.tid > 0 && filter_.wants(thread)) pids.insert(thread.process->pid);
  }
  return pids.size() <= kFewProcesses;
}

const Sample* Inquiry::last_sample(const Thread& thread) const {
  const auto& samples = recording_.thread_samples;
  const auto found = std::find_if(samples.begin(), samples.end(),
                                  [&](const Sample& sample) { return sample.thread == &thread; });
  return found != samples.end() ? &*found : nullptr;
}

}  // namespace itrace::analysis
