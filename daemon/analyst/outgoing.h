// What the analyst prepares for the courier, which parses no program. Both come serialized.
#pragma once

#include "lib/base/error.h"
#include "lib/recording/recording.h"

namespace itrace::analyst {

// An Alert with its headline, explanation and stack.
Result<std::string> make_alert(const decode::Recording& recording);
// A Package.
Result<std::string> make_package(const decode::Recording& recording);

}  // namespace itrace::analyst
