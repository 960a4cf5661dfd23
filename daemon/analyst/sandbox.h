// What the analyst gives up before it reads anything.
#pragma once

#include "lib/base/error.h"

namespace itrace::analyst {

// Afterwards it is nobody, and can use only its memory and the descriptors that it is given: it
// opens no path or socket, and starts or signals no other process.
Result<> enter_sandbox();

}  // namespace itrace::analyst
