// Processes that the kernel kills because memory has run out.
#pragma once

#include "daemon/triggers/detector.h"

namespace itrace {

// `around` must outlive it.
std::unique_ptr<Detector> make_oom_detector(const Surroundings& around);

}  // namespace itrace
