#include "daemon/tables/tables.h"

#include "daemon/process/ring_kinds.h"
#include "daemon/sources/logs/logs.h"
#include "daemon/sources/pt/pt.h"
#include "daemon/sources/runtimes/runtimes.h"
#include "daemon/sources/sampling/sampling.h"
#include "daemon/sources/scheduler/scheduler.h"
#include "daemon/sources/threads/living.h"
#include "daemon/sources/threads/threads.h"
#include "daemon/sources/waits/waits.h"
#include "daemon/triggers/crash/detector.h"
#include "daemon/triggers/exit/detector.h"
#include "daemon/triggers/function/detector.h"
#include "daemon/triggers/oom/detector.h"
#include "daemon/triggers/pressure/detector.h"
#include "daemon/triggers/request/detector.h"
#include "daemon/triggers/stall/detector.h"

namespace itrace {

std::span<const Source* const> sources() {
  static const std::array table{&runtimes_source(), &waits_source(), &scheduler_source(),
                                &sampling_source(), &pt_source()};
  return table;
}

std::vector<std::shared_ptr<Witness>> make_witnesses(Loop& loop, RingClock& clock, RingSet& rings,
                                                     const Proc& proc, Tracker& tracker,
                                                     const Result<WaitWatch>& watch,
                                                     std::shared_ptr<Witness> history) {
  return {make_threads_witness(loop, rings), make_living_witness(loop, clock, rings, watch),
          make_logs_witness(loop, clock, proc, tracker), std::move(history)};
}

std::unique_ptr<Detector> make_detector(TriggerKind kind, const Surroundings& around) {
  switch (kind) {
    case TriggerKind::kCrash:
      return make_crash_detector(around);
    case TriggerKind::kOom:
      return make_oom_detector(around);
    case TriggerKind::kFunction:
      return make_function_detector(around);
    case TriggerKind::kRequest:
      return make_request_detector(around);
    case TriggerKind::kStall:
      return make_stall_detector(around);
    case TriggerKind::kPressure:
      return make_pressure_detector(around);
    case TriggerKind::kExit:
      return make_exit_detector(around);
    case TriggerKind::kManual:
    case TriggerKind::kReconfigure:
      break;
  }
  return nullptr;
}

SourceConfigs default_source_configs() {
  SourceConfigs configs;
  for (const Source* source : sources()) configs.insert(configs.begin(), source->default_config());
  return configs;
}

std::vector<const RingKind*> ring_kinds() {
  std::vector<const RingKind*> kinds{&sideband_rings(), &repeat_rings(), &notice_rings(),
                                     &handled_signal_rings()};
  kinds.insert(kinds.end(), sources().begin(), sources().end());
  kinds.insert(kinds.end(), {&dump_rings(), &thread_rings()});
  return kinds;
}

}  // namespace itrace
