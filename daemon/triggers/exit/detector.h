// Processes that end with a failure status, or by a signal.
#pragma once

#include "daemon/triggers/detector.h"

namespace itrace {

std::unique_ptr<Detector> make_exit_detector(const Surroundings& around);

}  // namespace itrace
