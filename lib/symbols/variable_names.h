// What the source calls the memory at an address, from DWARF.
#pragma once

#include <elfutils/libdw.h>

#include "lib/symbols/symbol_file.h"

namespace itrace::decode {

// As SymbolFile::variable, for code at `pc` in `function` of `unit`. `bias` leads from the DWARF's
// addresses to the process's.
std::string name_variable(Dwarf_Die unit, Dwarf_Die function, std::uint64_t pc, std::uint64_t bias,
                          const VariableQuery& query);

}  // namespace itrace::decode
