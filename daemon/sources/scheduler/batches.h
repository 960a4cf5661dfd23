// Turns BPF's batches into perf's switch records, and into the wakings and departures of the
// details.
#pragma once

#include "daemon/snapshot/history.h"

namespace itrace {

class Batches {
 public:
  // All rings together say how BPF's clock runs against perf's, which NTP slews apart.
  Batches(HistoryBuilder& builder, const std::vector<const CopiedRing*>& rings);

  // The ring's switches from that time on, which go into the history's `made`. The coverage ends
  // with its last batch.
  Bytes unpack(const CopiedRing& ring, std::uint64_t since_ns, v1::Coverage& coverage) const;

 private:
  struct Anchor {
    std::uint64_t bpf_ns;
    std::int64_t offset;
  };

  std::uint64_t to_perf(std::uint64_t bpf_ns) const;

  HistoryBuilder& builder_;
  std::vector<Anchor> anchors_;
};

}  // namespace itrace
