// Which pieces of a trace go into a snapshot, with the switches that give them to threads.
#pragma once

#include "daemon/snapshot/history.h"

namespace itrace {

// After the scheduler's switches have been selected.
void select_traces(HistoryBuilder& builder);

}  // namespace itrace
