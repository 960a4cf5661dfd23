// The rings that feed the process table. Records land on whichever CPU did the work, so all have
// them.
#pragma once

#include "daemon/rings/layout.h"

namespace itrace {

const RingKind& sideband_rings();
const RingKind& dump_rings();

}  // namespace itrace
