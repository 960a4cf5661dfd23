// The waits that were going on when the rings were copied, and have ended since. Their stacks are
// in no copy, and a look at the threads comes too late for them.
#pragma once

#include "daemon/capture/capture.h"
#include "daemon/rings/ring_set.h"
#include "daemon/snapshot/witness.h"

namespace itrace {

// Call it after that look, so that no wait ends between the two. Loop thread only.
void add_late_waits(const RingSet& rings, const Capture& copy, Testimony& testimony);

}  // namespace itrace
