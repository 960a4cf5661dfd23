// Turns BPF's batches into perf's switch records, and into the wakings and departures of the
// details.
#pragma once

#include "daemon/snapshot/history.h"

namespace itrace {

// One moment on BPF's clock, and what perf's had more when it was read just afterwards.
struct Anchor {
  std::uint64_t bpf_ns;
  std::int64_t offset;
};

// Both are by time. A virtual CPU can lose milliseconds between the two readings, and would then
// move the switches around it. Such an anchor lies above both its neighbours, by more than NTP
// slews.
void add_anchor(const Anchor& next, std::vector<Anchor>& anchors);

class Batches {
 public:
  // All rings together say how BPF's clock runs against perf's, which NTP slews apart.
  Batches(HistoryBuilder& builder, const std::vector<const CopiedRing*>& rings);

  // The ring's switches from that time on, which go into the history's `made`. The coverage ends
  // with its last batch.
  Bytes unpack(const CopiedRing& ring, std::uint64_t since_ns, v1::Coverage& coverage) const;

 private:
  std::uint64_t to_perf(std::uint64_t bpf_ns) const;

  HistoryBuilder& builder_;
  std::vector<Anchor> anchors_;
};

}  // namespace itrace
