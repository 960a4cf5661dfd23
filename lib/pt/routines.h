// The functions that a trace passes through.
#pragma once

#include <map>
#include <mutex>
#include <string_view>
#include <tuple>

#include "lib/pt/flow.h"
#include "lib/symbols/symbol_file.h"

namespace itrace::decode {

// Safe on any thread.
class RoutineTable {
 public:
  // A function's cold part gives the function itself. Either argument may be null.
  const Routine& of(const CodeFile* file, const Function* function);

 private:
  std::mutex mutex_;
  // By symbol, or by position for a function that has none.
  std::map<std::tuple<const CodeFile*, std::string_view, std::uint64_t, Routine::Role>, Routine>
      routines_;
};

}  // namespace itrace::decode
