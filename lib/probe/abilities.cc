#include "lib/probe/abilities.h"

#include "lib/probe/events.h"

namespace itrace {

Abilities Abilities::discover(bool clock_follows_tsc) {
  Abilities abilities{PtPmu::discover(), Tracepoints::discover(), false};
  if (abilities.pt && !clock_follows_tsc) {
    abilities.pt =
        fail(ENOTSUP,
             "the kernel's clock does not follow the TSC, so Intel PT cannot be matched to threads",
             "boot with a stable TSC (tsc=reliable, and no-kvmclock in a guest)");
  }
  EventSpec probe = dummy_spec(EventRole::kMain, 0);
  probe.attr.sample_type |= PERF_SAMPLE_CGROUP;
  abilities.cgroup_ids = perf_cgroup_root() && try_event(probe, -1);
  probe = dummy_spec(EventRole::kMain, 0);
  probe.attr.read_format = PERF_FORMAT_LOST;
  abilities.lost_counts = try_event(probe, -1).has_value();
  if (abilities.tracepoints.signal_deliver) {  // Lockdown or a security module may forbid it.
    probe = notice_spec(PERF_TYPE_TRACEPOINT, abilities.tracepoints.signal_deliver->id, 0,
                        abilities.cgroup_ids);
    probe.filter = fatal_filter();
    if (const auto opened = try_event(probe, -1); !opened) {
      abilities.tracepoints = {
          fail_in("the signal tracepoint", opened.error()), fail(opened.error()), {}};
    }
  }
  return abilities;
}

}  // namespace itrace
