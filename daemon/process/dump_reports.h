// Reads the rings of the dump watch.
#pragma once

#include "daemon/process/process.h"
#include "daemon/rings/group.h"
#include "itrace/state/state.pb.h"

namespace itrace {

struct DumpReports {
  // Does not move the rings' tails.
  static DumpReports peek(const std::vector<Group*>& groups);

  // For the programs that came from a reported one, and got its earlier user from the table. To be
  // applied before the reports.
  std::vector<state::Identity> users_of_heirs(const ProcessSet& processes) const;

  std::vector<state::Identity> reports;  // In time order.
  // Where a ring was full: the time of the last report that it took.
  std::optional<std::uint64_t> refused_since_ns;
  std::vector<std::pair<const PerfEvent*, std::uint64_t>> tails;  // Once they are dealt with.
};

}  // namespace itrace
