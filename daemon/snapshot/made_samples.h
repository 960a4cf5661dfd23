// Samples that the daemon makes of what was copied by other means than perf's.
#pragma once

#include "daemon/snapshot/history.h"

namespace itrace {

// Each is an event of its own in perf.data.
enum class MadeEvent : std::uint8_t { kTrigger, kFault, kThreads, kWait, kWaker, kWaiting };

// For the first three, which all have the trigger's time so that the same rule applies to them.
void add_last_sample(HistoryBuilder& builder, MadeEvent event, const v1::Trigger& trigger,
                     std::int32_t tid, const Testimony::Thread& thread);
// For the others. False if the snapshot does not keep the thread. `coverage` may be null.
bool add_waiting(HistoryBuilder& builder, MadeEvent event, const Testimony::Waiting& waiting,
                 v1::Coverage* coverage);

}  // namespace itrace
