// A trace cut at its PSBs into pieces that decode independently.
#pragma once

#include <cstdint>
#include <vector>

#include "lib/recording/filter.h"
#include "lib/recording/recording.h"

namespace itrace::decode {

struct Chunk {
  const TraceStream* stream = nullptr;
  // From one PSB to the end of the PSB that begins the next chunk, whose IP says where to stop.
  std::vector<Bytes> parts;
  std::uint64_t size = 0;
  std::uint64_t reference_tsc = 0;
  // The times of those two PSBs. They never decrease within a stream.
  Time start = 0;
  Time end = kForever;
  bool timed = false;
  bool follows_loss = false;  // Trace is missing between the chunk before and this one.
  bool too_long = false;      // It was cut off, for want of a PSB.
};

// The cuts depend on nothing but the stream.
std::vector<Chunk> cut_into_chunks(const TraceSetup& setup, const TraceStream& stream);

// The thread whose instructions the stream holds at `time`. kForever stands for an unknown time.
const Thread& owner_at(const Recording& recording, const TraceStream& stream, Time time);

// For a trace that does not keep time: the threads that can have begun to run at `ip` at some
// moment between the two times, each with the earliest such moment.
std::vector<std::pair<Time, const Thread*>> possible_owners(const TraceStream& stream, Time from,
                                                            Time to, std::uint64_t ip);

// Whether the stream may hold a thread that `filter` wants, at any time.
bool may_hold(const Recording& recording, const TraceStream& stream, const Filter& filter);

// The last moment in the chunk, within the filter's times, at which a thread that it wants ran.
std::optional<Time> last_wanted_moment(const Recording& recording, const Chunk& chunk,
                                       const Filter& filter);

}  // namespace itrace::decode
