// A copy of the rings while it is being made.
#pragma once

#include "daemon/capture/capture.h"
#include "daemon/capture/ring_part.h"
#include "daemon/loop/threads.h"
#include "daemon/rings/ring_set.h"

namespace itrace {

// Adds the processes whose history is wanted. False if that cannot be told. It runs off the loop.
using FindSubjects = std::function<bool(PidSet&)>;

// Made on the loop, and run on another thread. Its groups must stay open meanwhile.
class RingCopy {
 public:
  struct Means {
    RingClock& clock;
    RingSet& rings;
    const Abilities& abilities;
    std::vector<const RingCopier*> copiers;  // They copy in this order.
  };
  struct Wish {
    std::vector<Group*> groups;
    Holds holds;  // The most urgent first.
    // Without this, everybody's history is wanted.
    FindSubjects find_subjects;
    std::set<int> certain_cpus;  // These are copied whoever ran there.
    // With any, the copy must outlive the daemon, and is made in a memory file for the keeper.
    std::vector<std::string> job_ids;
    std::uint64_t room = UINT64_MAX;
    // May be called once, on any thread, with an unfinished copy in the same memory file.
    std::function<void(std::shared_ptr<Capture>)> secured;
  };
  struct Outcome {
    // Null if it needs more than its room. The traces that it needs then stay held.
    std::shared_ptr<Capture> capture;
    std::uint64_t needs = 0;
    Holds holds;
  };

  RingCopy(const Means& means, Wish wish);
  Result<Outcome> run(Crew& crew);

 private:
  struct Step {
    const RingCopier* copier;
    std::unique_ptr<RingPart> part;
    std::optional<bool> needed;
  };

  void survey(Step& step) const;
  std::size_t put_urgent_first();
  void secure(std::span<const Step> copied, int fd, std::uint64_t size) const;
  Result<Outcome> copy(Crew& crew);

  const Abilities& abilities_;
  Wish wish_;
  state::Capture index_;
  std::vector<Step> steps_;
  std::optional<PidSet> subjects_;
};

}  // namespace itrace
