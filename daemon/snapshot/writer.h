// Turns a copy of the rings into a snapshot's files.
#pragma once

#include "daemon/snapshot/history.h"

namespace itrace {

class Store;

// Waits for the disk, so it never runs on the loop. ESRCH if a MATCH names no process, unless the
// job is an outsider's.
Result<v1::Snapshot> write_snapshot(const SnapshotInput& input,
                                    std::span<const HistoryPart* const> sources, Store& store,
                                    const CodeCache& code);

}  // namespace itrace
