#include "lib/recording/recording.h"

#include <algorithm>

namespace itrace::decode {
namespace {

// The first entry that is later than `time`.
template <typename Timeline>
auto after(const Timeline& timeline, Time time) {
  return std::upper_bound(timeline.begin(), timeline.end(), time,
                          [](Time wanted, const auto& entry) { return wanted < entry.first; });
}

}  // namespace

AddressSpace Process::space_at(Time time) const {
  if (spaces.empty()) return {};
  const auto next = after(spaces, time);
  return next == spaces.begin() ? next->second : std::prev(next)->second;
}

const std::string& Thread::name_at(Time time) const {
  if (names.empty()) return process->comm;
  const auto next = after(names, time);
  return next == names.begin() ? next->second : std::prev(next)->second;
}

Time TraceSetup::time_of(std::uint64_t tsc) const {
  const std::uint64_t low = tsc & ((std::uint64_t{1} << time_shift) - 1);
  return time_zero + (tsc >> time_shift) * time_mult + (low * time_mult >> time_shift);
}

const Thread* Recording::thread_at(std::int32_t tid, Time time) const {
  const auto found = threads_by_tid.find(tid);
  if (found == threads_by_tid.end()) return nullptr;
  const std::vector<const Thread*>& lives = found->second;
  const auto next =
      std::upper_bound(lives.begin(), lives.end(), time,
                       [](Time wanted, const Thread* thread) { return wanted < thread->start; });
  return next == lives.begin() ? *next : *std::prev(next);
}

}  // namespace itrace::decode
