// Reads the folder of one of itraced's snapshots.
#pragma once

#include <string>

#include "lib/base/error.h"
#include "lib/recording/recording.h"

namespace itrace::decode {

// Code is taken from the snapshot alone, so that it reads the same on every machine.
Result<> read_snapshot(const std::string& folder, Recording& recording);
// The same with the manifest at hand. Every other file comes from open_regular_file().
Result<> read_snapshot(const std::shared_ptr<const v1::Snapshot>& manifest,
                       const std::string& folder, Recording& recording);

}  // namespace itrace::decode
