// Turns a copy of the rings into a snapshot's files.
#pragma once

#include "daemon/snapshot/history.h"
#include "daemon/store/store.h"

namespace itrace {

using BeginSnapshot = std::function<Result<std::unique_ptr<PendingSnapshot>>(
    const v1::Snapshot& manifest, std::uint64_t bytes)>;

// Once, to wherever `begin` says, and with no history before `earliest_ns`.
Result<> write_from(std::uint64_t earliest_ns, const SnapshotInput& input,
                    std::span<const HistoryPart* const> sources, const BeginSnapshot& begin,
                    const CodeCache& code, v1::Snapshot& manifest);

// Waits for the disk, so it never runs on the loop. ESRCH if a MATCH names no process, unless the
// job is an outsider's.
Result<v1::Snapshot> write_snapshot(const SnapshotInput& input,
                                    std::span<const HistoryPart* const> sources, Store& store,
                                    const CodeCache& code);

}  // namespace itrace
