// From a function's name to the places where a uprobe must go.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "lib/base/error.h"

namespace itrace::decode {

struct FunctionEntry {
  std::string signature;     // "shop::Cart::add(int)"
  std::uint64_t offset = 0;  // Of its first instruction, in the file.
};

// Every entry point of the functions called `name` in an ELF file or its separate debug file, in
// order of offset. `name` is a symbol as the file spells it, a qualified name ("shop::Cart::add"),
// which covers every overload, template instance and compiler-made clone, or a signature
// ("shop::Cart::add(int)"), which picks one overload. Leading scopes may be left out if no function
// has exactly that name. Never empty: ENOENT comes with similar names as its remedy.
Result<std::vector<FunctionEntry>> find_function(const std::string& file, std::string_view name);

}  // namespace itrace::decode
