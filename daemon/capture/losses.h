// The gaps in the recording, for `status` and for manifests. Loop thread only.
#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <vector>

#include "itrace/v1/snapshot.pb.h"

namespace itrace {

struct Gap {
  std::string source;
  std::optional<int> cpu;
  std::string reason;
  std::string detail;
};

v1::Loss make_loss(const Gap& gap, std::uint64_t start_ns, std::uint64_t end_ns,
                   std::uint64_t count = 0);

// Keeps the latest 256 gaps and every one that still lasts. The brief stops that each snapshot and
// crash causes have a list of their own, as long, so that they push out nothing that matters.
class LossLog {
 public:
  // `announce` hears of each new gap that is not brief.
  explicit LossLog(std::function<void(const v1::Loss&)> announce)
      : announce_(std::move(announce)) {}

  // A gap that is over.
  void add(v1::Loss loss);
  // A gap that lasts until end(). Does nothing if the same one is already open.
  void begin(const Gap& gap, std::uint64_t now);
  // Ends the open gaps of a source on a CPU; all of them if `reason` is empty.
  void end(std::string_view source, std::optional<int> cpu, std::string_view reason,
           std::uint64_t now);
  void restore(v1::Loss loss);

  const std::deque<v1::Loss>& notable() const { return notable_; }
  std::vector<v1::Loss> all() const;
  std::uint64_t total() const { return total_; }

 private:
  std::function<void(const v1::Loss&)> announce_;
  std::deque<v1::Loss> notable_;
  std::deque<v1::Loss> brief_;
  std::uint64_t total_ = 0;
};

}  // namespace itrace
