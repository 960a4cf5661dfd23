// The events that the daemon records with, and that `doctor` tries. A ring of zero bytes is none.
#pragma once

#include "lib/perf/event.h"
#include "lib/probe/machine.h"

namespace itrace {

EventSpec dummy_spec(EventRole role, std::uint64_t ring_bytes);
void wake_after(perf_event_attr& attr, std::uint64_t bytes);
// Adds context switches, in a ring that is overwritten.
void record_switches(EventSpec& spec, std::uint64_t ring_bytes);

// Call stacks by the software clock, in a ring that is overwritten. With no `stack_bytes` to copy,
// the kernel follows frame pointers.
EventSpec sampling_spec(std::uint32_t frequency, std::uint32_t stack_bytes,
                        std::uint64_t ring_bytes);

// An event whose every hit wakes the daemon with the thread's registers and stack.
EventSpec notice_spec(std::uint32_t type, std::uint64_t config, std::uint64_t ring_bytes,
                      bool cgroup_ids);

// Filters for the tracepoint signal_deliver.
std::string fatal_filter();
std::string handled_filter();

// Whether the kernel would open the event, without its rings, on a CPU or with -1 on this thread.
Result<> try_event(EventSpec spec, int cpu);

}  // namespace itrace
