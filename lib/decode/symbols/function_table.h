// Functions that do not overlap, sorted for lookup.
#pragma once

#include <cstdint>
#include <deque>
#include <string_view>
#include <vector>

#include "lib/decode/symbols/symbol_file.h"

namespace itrace::decode {

// A symbol as its file lists it. The name's storage must outlive any table built from it.
struct RawSymbol {
  enum class Binding : std::uint8_t { kGlobal, kLocal, kWeak };

  std::uint64_t start = 0;
  std::uint64_t end = 0;
  std::string_view name;
  Function::Kind kind = Function::Kind::kNamed;
  Binding binding = Binding::kGlobal;
  // Without a size, `end` is only a limit, and the symbol ends where the next begins.
  bool sized = true;
  // An IFUNC: the code here chooses the implementation, and is not the function itself.
  bool resolver = false;
};

class FunctionTable {
 public:
  FunctionTable() = default;
  // Among aliases it chooses the name that perf would.
  explicit FunctionTable(std::vector<RawSymbol> symbols);

  const Function* find(std::uint64_t position) const;

 private:
  std::vector<std::uint64_t> starts_;
  std::deque<Function> functions_;
};

}  // namespace itrace::decode
