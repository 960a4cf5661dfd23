// Where every incident comes in: from the rings of notices, or from a detector. Loop thread only,
// but for take_precaution().
#pragma once

#include <mutex>
#include "daemon/capture/sequence.h"
#include "daemon/triggers/dispatcher.h"
#include "daemon/triggers/notices.h"

namespace itrace {

class Intake {
 public:
  struct Means {
    RingClock& clock;
    RingSet& rings;
    LossLog& losses;
    State& state;
    Poller& poller;
    Sequence& sequence;
    const Proc& proc;
    Tracker& tracker;
    Inspector& inspector;
    const Rules& rules;
    Brake& brake;
    Dispatcher& dispatcher;
  };

  explicit Intake(const Means& means);

  // Stops the traces that a trigger of that kind may want. Null if there are none, or it may not.
  std::shared_ptr<Precaution> take_precaution(TriggerKind kind, std::int32_t subject,
                                              std::optional<int> cpu, Payer payer) const;
  // During Sequence::collecting. Tells whether it will give a snapshot.
  bool offer(Incident incident);
  // At any other time.
  void report(Incident incident);

  // A detector that knows a notice of the groups adds its incident. One may be asked about more
  // than once, and on the polling thread.
  Signal<const Notice&, std::vector<Incident>&> recognising;

  void note_lost_exits(std::uint64_t count) const;

 private:
  void stop_for(Notice notice);
  void glance(std::int32_t pid);
  bool count_lost(Group& group, std::uint64_t recorded) const;
  void read_rings();
  void note_freeze(Incident& incident) const;
  void add_mentions(Mentions& mentions) const;

  const Means means_;
  // What the polling thread has done: its stops, by the time of their notices, and what it read
  // about processes that were about to vanish.
  std::mutex early_mutex_;
  std::multimap<std::uint64_t, std::shared_ptr<Precaution>> precautions_;

  std::vector<state::Identity> glances_;
  std::multimap<std::uint64_t, std::shared_ptr<Precaution>> due_;  // Taken before this collection.
};

}  // namespace itrace
