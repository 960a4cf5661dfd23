// Which threads the rings still tell of, and the process table must therefore remember.
#pragma once

#include <unordered_map>
#include "daemon/rings/group.h"

namespace itrace {

// For each thread that some ring mentions: its process, and the earliest mention.
struct Mention {
  std::int32_t pid = 0;
  std::uint64_t since_ns = 0;
  bool ran_code = false;  // It has samples or trace, and not only switches or waits.
};
using Mentions = std::unordered_multimap<std::int32_t, Mention>;
void note_mention(Mentions& mentions, std::int32_t pid, std::int32_t tid, std::uint64_t time_ns,
                  bool ran_code = true);

// Of records that are oldest first.
void add_mentions(GroupKind kind, const perf_event_attr& attr, Bytes records, bool ran_code,
                  Mentions& mentions);
// Reads a live source in place, without stopping it.
void add_mentions(const Group& group, Mentions& mentions);

}  // namespace itrace
