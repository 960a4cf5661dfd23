// A copy of the rings while it is being made. Each source copies its own.
#pragma once

#include <span>
#include "daemon/capture/capture.h"
#include "daemon/rings/ring_set.h"

namespace itrace {

class RingCopy;

class RingCopier {
 public:
  virtual ~RingCopier() = default;

  // Whether the group is its own, and can be copied on this machine.
  virtual bool takes(const Group& group, const Abilities& abilities) const = 0;
  virtual void copy(RingCopy& copy) const = 0;
};

// Loop thread only.
class RingCopy {
 public:
  struct Part {
    Group* group;
    state::Capture::Ring* ring;
  };
  struct Means {
    RingClock& clock;
    RingSet& rings;
    LossLog& losses;
    const Abilities& abilities;
    std::vector<const RingCopier*> copiers;  // They copy in this order.
  };
  // How long a source had to be stopped, and for how much.
  struct Stop {
    std::uint64_t length_ns = 0;
    std::uint64_t bytes = 0;
  };
  struct Made {
    std::shared_ptr<Capture> capture;
    std::optional<Stop> stop;
  };

  // With any `job_ids`, the copy must outlive the daemon, and is made in a memory file for the
  // keeper.
  static Result<Made> make(const Means& means, const std::vector<Group*>& groups,
                           const std::vector<std::string>& job_ids);

  // The rest is for the copier whose turn it is.
  const Means& means() const { return means_; }
  const std::vector<Part>& parts() const { return parts_; }
  state::Capture& index() { return index_; }
  // Copies the records of that type while the kernel goes on writing.
  void copy_records(const Part& part, std::uint32_t type);
  // Takes the page faults of so much trace now, so that a stopped ring waits for nothing but
  // memcpy.
  void prepare_for_traces(std::size_t bytes);
  // The group must be stopped.
  void copy_trace(const Part& part);
  void note_stop(std::uint64_t length_ns);

 private:
  RingCopy(const Means& means, MutableBytes buffer)
      : means_(means), buffer_(buffer), unused_(buffer) {}
  void place(Bytes bytes, state::Capture::Extent& extent) const;

  const Means& means_;
  MutableBytes buffer_;
  MutableBytes unused_;
  state::Capture index_;
  std::vector<Part> parts_;
  std::optional<Stop> stop_;
};

}  // namespace itrace
