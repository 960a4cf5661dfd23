// Reads a perf.data file, from any version of perf or from itraced.
#pragma once

#include <vector>

#include "lib/base/error.h"
#include "lib/recording/readers/code_finder.h"
#include "lib/recording/recording.h"

namespace itrace::decode {

// `recording` points into `file`, and into `more`: the data.N files of a perf.data folder.
Result<> read_perf_data(Bytes file, const std::vector<Bytes>& more, CodeFinder& finder,
                        Recording& recording);

}  // namespace itrace::decode
