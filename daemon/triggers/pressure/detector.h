// The kernel's pressure stall information, of the machine or of cgroups.
#pragma once

#include "daemon/triggers/detector.h"

namespace itrace {

std::unique_ptr<Detector> make_pressure_detector(const Surroundings& around);

}  // namespace itrace
