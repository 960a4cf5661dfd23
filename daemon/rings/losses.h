// The gaps in the recording, for `status` and for manifests. Loop thread only.
#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "daemon/state/state.h"
#include "itrace/v1/snapshot.pb.h"
#include "lib/snapshot/kinds.h"

namespace itrace {

struct Gap {
  std::string_view source;
  std::optional<int> cpu;
  LossReason reason;
  std::string detail;
};

v1::Loss make_loss(const Gap& gap, std::uint64_t start_ns, std::uint64_t end_ns,
                   std::uint64_t count = 0);

// Keeps the latest 256 gaps and every one that still lasts. The brief stops that crashes
// cause have a list of their own, as long, so that they push out nothing that matters.
class LossLog {
 public:
  explicit LossLog(State& state);
  // Takes over those of the last daemon.
  void restore(const state::Recorder& saved, std::uint64_t now);

  // A gap that is over.
  void add(v1::Loss loss);
  // A gap that lasts until end(). Does nothing if the same one is already open.
  void begin(const Gap& gap, std::uint64_t now);
  void end(std::string_view source, std::optional<int> cpu, LossReason reason, std::uint64_t now);

  const std::deque<v1::Loss>& notable() const { return notable_; }
  std::vector<v1::Loss> all() const;
  std::uint64_t total() const { return total_; }

  // Each new gap that is not brief.
  Signal<const v1::Loss&> began;

 private:
  void keep(v1::Loss loss);

  std::deque<v1::Loss> notable_;
  std::deque<v1::Loss> brief_;
  std::uint64_t total_ = 0;
};

}  // namespace itrace
