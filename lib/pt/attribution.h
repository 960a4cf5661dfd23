// When each event of a chunk happened, and which thread ran then.
#pragma once

#include <algorithm>
#include <vector>

#include "lib/pt/chunks.h"
#include "lib/recording/packet_scanner.h"

namespace itrace::decode {

// Branches do not move its time, so it says the same when they are only counted.
class Attribution {
 public:
  // `trace` is the chunk's, in one piece.
  Attribution(const Recording& recording, const Chunk& chunk, Bytes trace);

  Time time_of(std::uint64_t tsc, Time earliest) const {
    if (!chunk_.timed) return earliest;
    return std::clamp(recording_.trace_setup.time_of(whole_tsc(tsc, chunk_.reference_tsc)),
                      earliest, chunk_.end);
  }

  void advance(std::uint64_t tsc) { now_ = time_of(tsc, now_); }
  Time now() const { return now_; }
  // The same, and the chunk's end, on the clock of the switches and mappings. kForever if the two
  // clocks cannot be compared.
  Time sideband_now() const { return is_comparable_ ? now_ : kForever; }
  Time sideband_end() const { return is_comparable_ ? chunk_.end : kForever; }

  const Thread& owner() const { return owner_at(recording_, *chunk_.stream, sideband_now()); }
  // A thread comes back from the kernel at `ip`. A trace that does not keep time says only that
  // this is before its next timestamp. Gives the threads that it may be, or nothing if owner()
  // knows.
  std::vector<const Thread*> enter(std::uint64_t ip);

 private:
  const Recording& recording_;
  const Chunk& chunk_;
  const bool is_comparable_;
  std::vector<Time> stamps_;  // If the trace does not keep time.
  Time now_;
};

}  // namespace itrace::decode
