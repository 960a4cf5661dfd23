// How far back a snapshot reaches.
#pragma once

#include <string>

#include "itrace/v1/snapshot.pb.h"

namespace itrace {

// A sentence if it holds less than the `last` that was asked for. Otherwise empty.
std::string describe_shortfall(const v1::Snapshot& snapshot);

}  // namespace itrace
