// One copy of the rings, from which any number of snapshots are written.
#pragma once

#include <memory>
#include <unordered_map>
#include <vector>

#include "daemon/capture/clock.h"
#include "daemon/capture/group.h"
#include "daemon/capture/pt_pmu.h"
#include "itrace/state/state.pb.h"

namespace itrace {

// For each thread that some ring mentions: its process, and the earliest mention.
struct Mention {
  std::int32_t pid = 0;
  std::uint64_t since_ns = 0;
  bool ran_code = false;  // It has samples or trace, and not only switches.
};
using Mentions = std::unordered_multimap<std::int32_t, Mention>;
void note_mention(Mentions& mentions, std::int32_t pid, std::int32_t tid, std::uint64_t time_ns,
                  bool ran_code = true);

// Immutable once made, and then safe on any thread.
class Capture {
 public:
  struct Order {
    std::vector<Group*> groups;
    // The snapshots for which the copy must outlive the daemon. With any, it is made in a memory
    // file that the keeper can hold.
    std::vector<std::string> job_ids;
    const PtPmu* pmu = nullptr;
    // Called for each PT group as soon as it is copied.
    std::function<void(Group&)> resume;
  };

  // Stops PT on all CPUs before it copies any. The other rings are copied while they run.
  static Result<std::shared_ptr<Capture>> take(const Order& order, PerfClock& clock);
  static Result<std::shared_ptr<Capture>> adopt(UniqueFd fd);
  // From the parts that `index` describes.
  Capture(state::Capture index, Mapping buffer)
      : index_(std::move(index)), buffer_(std::move(buffer)) {}

  const state::Capture& index() const { return index_; }
  Bytes bytes(const state::Capture::Extent& extent) const;
  // Negative unless it is in a memory file.
  int fd() const { return fd_.get(); }
  // The memory that it occupies.
  std::uint64_t size() const;
  void add_mentions(Mentions& mentions) const;

  // When PT stopped, and how long the last CPU had to wait.
  std::uint64_t stopped_at_ns() const { return stopped_at_ns_; }
  std::uint64_t stopped_for_ns() const { return stopped_for_ns_; }

 private:
  void copy_traces(const Order& order, PerfClock& clock);
  void copy_records(const Group& group, state::Capture::Ring& ring);
  void place(Bytes bytes, state::Capture::Extent& extent) const;
  Result<> seal();

  state::Capture index_;
  UniqueFd fd_;
  Mapping buffer_;
  MutableBytes unused_;
  std::uint64_t stopped_at_ns_ = 0;
  std::uint64_t stopped_for_ns_ = 0;
};

// These two read a live ring in place, without stopping it.
void add_mentions(const Group& group, Mentions& mentions);
// The time from which the group holds history. For PT it is an estimate from a few PSBs.
std::uint64_t history_start(const Group& group);

}  // namespace itrace
