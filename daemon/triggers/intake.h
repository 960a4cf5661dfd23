// Where every incident comes in: from the rings of notices, or from a detector. Loop thread only.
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
    Dispatcher& dispatcher;
  };

  explicit Intake(const Means& means);

  // During Sequence::collecting. Tells whether it will give a snapshot.
  bool offer(Incident incident);
  // At any other time.
  void report(Incident incident);

  // A detector that knows a notice of the groups adds its incident. One may be asked about twice.
  Signal<const Notice&, std::vector<Incident>&> recognising;

 private:
  void glance(std::int32_t pid);
  void read_rings();
  void note_freeze(Incident& incident) const;
  void add_mentions(Mentions& mentions) const;

  const Means means_;
  // What the polling thread read about processes that were about to vanish.
  std::mutex glances_mutex_;
  std::vector<state::Identity> glances_;
};

}  // namespace itrace
