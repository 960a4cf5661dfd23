// Gathers a thinned copy of what is new in the rings of samples and waits. Loop thread only.
#pragma once

#include <map>

#include "daemon/capture/capture.h"
#include "daemon/history/descriptions.h"
#include "daemon/rings/ring_set.h"

namespace itrace {

class Harvest {
 public:
  static constexpr std::size_t kMostBytes = 32 * kMiB;

  struct Batch {
    std::shared_ptr<const Capture> capture;
    std::vector<std::string> descriptions;  // Of the Python code that its stacks name.
  };

  // Keeps one in `step` of the samples, and nothing from before `since_ns`.
  void gather(RingSet& rings, std::uint32_t step, std::uint64_t since_ns);

  std::size_t bytes() const { return bytes_; }
  std::size_t samples() const { return samples_; }
  // Whether a thread has waited long for a lock, a disk or a server.
  bool has_stall() const { return has_stall_; }
  // Whether records were overwritten, or found no room, before they were gathered.
  bool has_gap() const { return has_gap_; }
  void add_mentions(Mentions& mentions) const;

  // Both leave it empty.
  Result<Batch> take(const v1::ClockAnchor& clock);
  void clear();
  Descriptions& descriptions() { return descriptions_; }

 private:
  struct Ring {
    state::Capture::Ring facts;
    std::string records;  // Oldest first.
    std::uint64_t head = 0;
    std::uint32_t skipped = 0;
  };
  using Wanted = std::function<bool(Ring&, const Origin&, Bytes raw)>;

  // Gives the times of the records that it has kept, newest first.
  std::vector<std::uint64_t> read(const Group& group, std::uint64_t since_ns, const Wanted& wanted);
  bool wants_wait(Bytes raw);

  std::map<std::uint64_t, Ring> rings_;  // By event.
  Descriptions descriptions_;
  std::size_t bytes_ = 0;
  std::size_t samples_ = 0;
  bool has_stall_ = false;
  bool has_gap_ = false;
};

}  // namespace itrace
