// Every source and every kind of trigger that the daemon has.
#pragma once

#include "daemon/sources/source.h"
#include "daemon/triggers/detector.h"

namespace itrace {

// A source may select by what an earlier one has selected. They are copied and shown from the last.
std::span<const Source* const> sources();
std::vector<std::shared_ptr<Witness>> make_witnesses(Loop& loop, RingClock& clock, RingSet& rings,
                                                     const Proc& proc, Tracker& tracker,
                                                     const Result<WaitWatch>& watch,
                                                     std::shared_ptr<Witness> history);
SourceConfigs default_source_configs();
// The sources, and the rings that the daemon reads itself.
std::vector<const RingKind*> ring_kinds();

std::unique_ptr<Detector> make_detector(TriggerKind kind, const Surroundings& around);

}  // namespace itrace
