// The threads and memory of a process at its end, which daemon/bpf/death.bpf.c leaves in rings.
#pragma once

#include "daemon/rings/ring_set.h"
#include "daemon/snapshot/witness.h"

namespace itrace {

const RingKind& thread_rings();
std::shared_ptr<Witness> make_threads_witness(Loop& loop, RingSet& rings);

}  // namespace itrace
