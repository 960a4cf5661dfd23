// The frames of gdb's remote protocol.
#pragma once

#include "lib/debugger/machine.h"

namespace itrace::debugger {

// Serves one gdb until that hangs up.
void serve(Machine& machine, int socket);

}  // namespace itrace::debugger
