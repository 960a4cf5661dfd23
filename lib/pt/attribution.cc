#include "lib/pt/attribution.h"

namespace itrace::decode {

Attribution::Attribution(const Recording& recording, const Chunk& chunk, Bytes trace)
    : recording_(recording),
      chunk_(chunk),
      is_comparable_(chunk.timed && recording.trace_setup.converts_time),
      now_(chunk.start) {
  if (recording.trace_setup.keeps_time) return;
  for (const std::uint64_t tsc : list_tscs(trace))
    stamps_.push_back(recording.trace_setup.time_of(whole_tsc(tsc, chunk.reference_tsc)));
}

std::vector<const Thread*> Attribution::enter(std::uint64_t ip) {
  const TraceStream& stream = *chunk_.stream;
  if (recording_.trace_setup.keeps_time || stream.cpu < 0 || !is_comparable_) return {};
  const auto next =
      std::find_if(stamps_.begin(), stamps_.end(), [&](Time stamp) { return stamp > now_; });
  const Time end = recording_.manifest ? std::min(stream.end, chunk_.end) : chunk_.end;
  const auto owners = possible_owners(stream, now_, next != stamps_.end() ? *next : end, ip);
  if (owners.size() == 1) now_ = std::min(owners[0].first, chunk_.end);
  if (owners.size() <= 1) return {};
  std::vector<const Thread*> threads;
  for (const auto& [time, thread] : owners) threads.push_back(thread);
  return threads;
}

}  // namespace itrace::decode
