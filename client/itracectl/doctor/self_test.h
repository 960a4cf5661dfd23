// Records the program of client/selftest through the daemon, and checks what is decoded.
#pragma once

#include <cstdint>
#include <vector>

#include "client/itracectl/connection/command.h"
#include "client/itracectl/doctor/findings.h"

namespace itrace::decode {
struct Recording;
}

namespace itrace::ctl {

// The known program runs twice. The second run is brief, so that the rings hold all of it even on a
// busy machine.
struct KnownRun {
  std::int32_t spin_pid = 0;
  std::int32_t fib_pid = 0;
  std::uint64_t switches = 0;  // How often the second left a CPU, as the scheduler counted.
};

// One finding for each source: kUnknown for those that `daemon` does not record.
std::vector<Finding> compare_with_known_answers(const decode::Recording& recording,
                                                const KnownRun& run, const DaemonReport& daemon);

// Takes a snapshot, and deletes it if all is well and the user may. On a busy machine other work
// can overwrite the history, so a failure is tried again, twice at most.
std::vector<Finding> self_test(const Globals& globals, const DaemonReport& daemon);

}  // namespace itrace::ctl
