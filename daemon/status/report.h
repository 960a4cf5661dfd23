// What the rings are doing, for `status`. It only looks. Loop thread only.
#pragma once

#include "daemon/sources/source.h"
#include "itrace/v1/recorder.pb.h"

namespace itrace {

class RingReport {
 public:
  // `sources` are shown from the last.
  RingReport(RingClock& clock, RingSet& rings, std::span<const Source* const> sources);

  // Sets the state, the clock, the sources, and the rings' memory.
  void describe(v1::Status& status);
  // "pt recording, sampling paused"
  std::string summary() const;
  void log() const;

 private:
  // The state, and why.
  std::pair<std::string, std::string> source_state(GroupKind kind) const;
  std::string state() const;
  void describe_source(const Source& source, std::uint64_t now, v1::SourceStatus& out);

  RingClock& clock_;
  RingSet& rings_;
  std::vector<const Source*> sources_;
  std::map<std::uint64_t, std::uint64_t> history_starts_;  // By event id.
  std::uint64_t history_stale_at_ = 0;
};

}  // namespace itrace
