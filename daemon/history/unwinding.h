// Has the analyst turn a batch of the rings into a part of the long history.
#pragma once

#include <deque>

#include "daemon/helper/helper.h"
#include "daemon/snapshot/history.h"
#include "itrace/v1/history.pb.h"

namespace itrace {

// For one long-lived thread.
class Unwinding {
 public:
  Unwinding(std::vector<const HistoryPart*> sources, const CodeCache& code)
      : sources_(std::move(sources)), code_(code) {}

  // The batch goes to the analyst as a snapshot that is only ever in memory.
  Result<v1::History::Part> run(const SnapshotInput& input);
  Helper& analyst() { return analyst_; }

 private:
  const std::vector<const HistoryPart*> sources_;
  const CodeCache& code_;
  Helper analyst_{Helper::kAnalyst};
  std::deque<std::string> avoided_;  // The latest programs that it has failed on twice.
};

}  // namespace itrace
