// Programs that ask for a snapshot through libitrace.
#pragma once

#include "daemon/triggers/detector.h"

namespace itrace {

// `around` must outlive it.
std::unique_ptr<Detector> make_request_detector(const Surroundings& around);

}  // namespace itrace
