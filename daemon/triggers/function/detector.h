// Entries to a function: keeps uprobes attached, and reads their hits.
#pragma once

#include "daemon/triggers/detector.h"

namespace itrace {

// `around` must outlive it.
std::unique_ptr<Detector> make_function_detector(const Surroundings& around);

}  // namespace itrace
