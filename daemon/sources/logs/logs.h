// What others have written down about a process's end: the journal, and the kernel's log.
#pragma once

#include "daemon/process/proc.h"
#include "daemon/process/tracker.h"
#include "daemon/snapshot/witness.h"

namespace itrace {

std::shared_ptr<Witness> make_logs_witness(Loop& loop, RingClock& clock, const Proc& proc,
                                           Tracker& tracker);

}  // namespace itrace
