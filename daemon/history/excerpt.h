// Chooses one snapshot's share of the long history.
#pragma once

#include <set>

#include "daemon/history/segments.h"
#include "daemon/snapshot/witness.h"

namespace itrace {

// Times are in nanoseconds since 1970, unless they are called perf's.
struct PastWanted {
  std::int64_t from_ns = 0;
  std::int64_t to_ns = 0;
  bool ends_early = false;        // Before the rings were copied.
  bool lacks_the_newest = false;  // The analyst still has it.
  std::string boot_id;
  std::int64_t wall_offset_ns = 0;  // Of perf's clock.
  // For each CPU, perf's time from which the rings have all its samples, and all its waits.
  std::map<std::uint32_t, std::uint64_t> sampled_since;
  std::map<std::uint32_t, std::uint64_t> waited_since;
  std::set<std::uint32_t> cpus;  // Empty means all.
  Matcher match;
  Matcher exclude;
  // A pid and perf's time of its start, for one process alone.
  std::optional<std::pair<std::int32_t, std::uint64_t>> only;
};

// At most 128 MiB, the newest first. It waits for the disk.
Testimony::Past make_excerpt(const Segments& segments, const PastWanted& wanted);

}  // namespace itrace
