// The three places where an ELF file says that a function is. Positions are file offsets.
#pragma once

#include <deque>
#include <string>
#include <vector>

#include "lib/decode/symbols/elf_module.h"
#include "lib/decode/symbols/function_table.h"

namespace itrace::decode {

// From the best symbol table of the file and its debug file, aliases included.
std::vector<RawSymbol> named_functions(const ElfModule& file);

// Those, with the PLT stubs and the functions that only the unwind tables know. `names` receives
// the names that had to be made.
FunctionTable all_functions(const ElfModule& file, std::deque<std::string>& names);

}  // namespace itrace::decode
