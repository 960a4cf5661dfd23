// Unwinds a few seconds of samples and waits for the long history.
#pragma once

#include <functional>

#include "itrace/v1/history.pb.h"
#include "lib/recording/recording.h"
#include "lib/symbols/symbol_cache.h"

namespace itrace::analyst {

// Times count from the manifest's trigger. `may_read` is asked before each program's files are.
v1::History::Part name_stacks(const decode::Recording& recording, decode::SymbolCache& cache,
                              const std::function<bool(const std::string& exe)>& may_read);

}  // namespace itrace::analyst
