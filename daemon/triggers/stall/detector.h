// Threads that have been in one state for too long, while that goes on.
#pragma once

#include "daemon/triggers/detector.h"

namespace itrace {

std::unique_ptr<Detector> make_stall_detector(const Surroundings& around);

}  // namespace itrace
