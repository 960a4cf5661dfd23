// Crashes: from notices, or else from the kernel's process events; and from the hook.
#pragma once

#include "daemon/triggers/detector.h"

namespace itrace {

// `around` must outlive it.
std::unique_ptr<Detector> make_crash_detector(const Surroundings& around);

}  // namespace itrace
