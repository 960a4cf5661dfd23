// Reads a snapshot's share of the long history.
#pragma once

#include "lib/recording/recording.h"

namespace itrace::decode {

// Adds its threads and samples to what has been read of the rings, and its waits to `details`.
void add_long_history(const v1::Snapshot& manifest, const std::string& folder, v1::Details& details,
                      Recording& recording);

}  // namespace itrace::decode
