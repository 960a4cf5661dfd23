// Who ran on a CPU while it was traced.
#pragma once

#include <unordered_set>
#include "daemon/snapshot/history.h"

namespace itrace {

// The scheduler's switches and, from before those begin, the ones that PT's leader kept.
class TraceSwitches {
 public:
  // Records that it makes go into the history.
  TraceSwitches(HistoryBuilder& builder, const CopiedRing& pt);

  const std::vector<SwitchRecord>& all() const { return switches_; }
  // Whether it stands in for switches that were not recorded.
  bool is_made(const SwitchRecord& change) const { return made_.contains(change.record.data()); }
  // Trace from before this cannot be given to a thread.
  std::uint64_t known_since() const { return known_since_; }

 private:
  void add(const SwitchRecord& next);
  void pass_gaps(std::uint64_t until_ns);
  void see(ThreadBody running, std::uint64_t time_ns);
  std::uint64_t resumed_before(std::uint64_t time_ns) const;

  HistoryBuilder& builder_;
  const CopiedRing& pt_;
  std::vector<SwitchRecord> switches_;
  std::unordered_set<const std::uint8_t*> made_;
  std::uint64_t known_since_ = 0;
  int next_gap_ = 0;
  std::optional<ThreadBody> running_;
  std::uint64_t seen_ns_ = 0;  // When that was last known.
};

}  // namespace itrace
