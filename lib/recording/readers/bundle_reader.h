// Reads an LLDB trace bundle: a JSON description beside raw traces and copies of the code.
#pragma once

#include <string>
#include <string_view>

#include "lib/base/error.h"
#include "lib/recording/recording.h"

namespace itrace::decode {

// Whether a file that starts like this may be a bundle's description.
bool looks_like_json(std::string_view text);

// Paths in `description` are relative to `folder`.
Result<> read_bundle(std::string_view description, const std::string& folder, Recording& recording);

}  // namespace itrace::decode
