// The moment of the trigger: the threads' registers and stacks, and what the witnesses say.
#pragma once

#include "daemon/snapshot/history.h"

namespace itrace {

// Adds as much of it as the guard allows to the history, and to the manifest's trigger.
void add_moment(HistoryBuilder& builder, v1::Trigger& trigger);

// The chosen threads, as they were when the snapshot was taken.
void add_waiting_threads(HistoryBuilder& builder);

}  // namespace itrace
