// One group's rings on their way into a copy, and how a source takes part in that.
#pragma once

#include <unordered_set>

#include "daemon/rings/gate.h"
#include "lib/probe/abilities.h"

namespace itrace {

using PidSet = std::unordered_set<std::int32_t>;

// For one thread at a time.
class RingPart {
 public:
  // It describes the group in `entry`. Loop thread only.
  RingPart(const Group& source, state::Capture::Ring& entry, std::uint64_t now_ns);

  // Whether a record from `since_ns` on, or the one before those, is about any of the processes.
  // If none is, the ring is marked as skipped.
  bool search_records(const PidSet& pids, std::uint64_t since_ns);

  // Gives it Group::copy_bytes() of a buffer, of which only what it uses stays in memory.
  void give_room(MutableBytes buffer, std::size_t offset, bool in_file);
  // Copies the records of that type while the kernel goes on writing.
  void copy_records(std::uint32_t type);
  // It must be held.
  void copy_trace();

  const Group& group;
  state::Capture::Ring& ring;
  Holds holds;

 private:
  void place(Bytes bytes, state::Capture::Extent& extent) const;

  bool runs_;  // When the copy began.
  const std::uint8_t* buffer_ = nullptr;
  MutableBytes room_;
  bool in_file_ = false;
};

class RingCopier {
 public:
  virtual ~RingCopier() = default;

  // Whether the group is its own, and can be copied on this machine.
  virtual bool takes(const Group& group, const Abilities& abilities) const = 0;
  // Adds what is the same for all its groups.
  virtual void describe(const Group& /*group*/, const Abilities& /*abilities*/,
                        state::Capture& /*index*/) const {}

  // These three run on any thread, for several parts at once, and `settle` first, to complete the
  // ring. Holds end when `copy` has returned, or `may_concern` has said no.
  virtual void settle(const Group& /*group*/, const Abilities& /*abilities*/) const {}
  virtual bool may_concern(RingPart& part, const PidSet& pids) const {
    return part.search_records(pids, 0);
  }
  virtual void copy(RingPart& part) const = 0;
};

}  // namespace itrace
