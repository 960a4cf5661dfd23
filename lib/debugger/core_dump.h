// The core dump that systemd has of the same crash.
#pragma once

#include "lib/base/mapping.h"
#include "lib/past/image.h"

namespace itrace::debugger {

// From coredumpctl, with the caller's rights. Empty if it gives none. Nothing of it is parsed.
Mapping fetch_core_dump(const decode::Recording& recording);

// Its memory, valid as long as `core`. Empty unless its stack is that of the snapshot.
decode::Memory memory_of_core_dump(Bytes core, const past::Image& image);

}  // namespace itrace::debugger
