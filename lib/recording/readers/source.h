// Opens any kind of recording.
#pragma once

#include <memory>
#include <string>

#include "lib/base/error.h"
#include "lib/recording/recording.h"

namespace itrace::decode {

// `path` is a snapshot folder, an .itrace file, a perf.data file or folder, an LLDB bundle's JSON
// file, or "-" for a file on standard input. The kind is told from the content, not the name.
// Damage that leaves part of the recording readable is an entry of Recording::losses.
Result<std::unique_ptr<Recording>> open_recording(const std::string& path);

}  // namespace itrace::decode
