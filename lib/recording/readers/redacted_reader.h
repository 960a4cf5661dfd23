// What `itracectl get --redact` has put in the place of memory and code.
#pragma once

#include <string>

#include "lib/base/error.h"
#include "lib/recording/recording.h"

namespace itrace::decode {

// Gives the recording's samples their stacks, and adds the traces.
Result<> add_redacted(const v1::Snapshot& manifest, const std::string& folder,
                      Recording& recording);

}  // namespace itrace::decode
