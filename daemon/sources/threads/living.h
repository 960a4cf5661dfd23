// The threads of a snapshot's processes, with what each is waiting for.
#pragma once

#include "daemon/bpf/wait_watch.h"
#include "daemon/rings/ring_set.h"
#include "daemon/snapshot/witness.h"

namespace itrace {

// `watch` must outlive it.
std::shared_ptr<Witness> make_living_witness(Loop& loop, RingClock& clock, const RingSet& rings,
                                             const Result<WaitWatch>& watch);

}  // namespace itrace
