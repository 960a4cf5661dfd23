// Finds whom threads are waiting for: the owners of mutexes and file locks, and the holders of the
// other ends of pipes and sockets.
#pragma once

#include "daemon/bpf/wait_watch.h"
#include "daemon/sources/waits/records.h"

namespace itrace {

// For the threads that `watch` has read last.
void find_owners(const WaitWatch& watch, std::span<WaitRecord> threads,
                 std::chrono::steady_clock::time_point deadline);

// By the pid that waits, from the text of /proc/locks. Locks of open files have no pid.
std::multimap<std::int32_t, std::int32_t> file_lock_holders(std::string_view locks);

}  // namespace itrace
