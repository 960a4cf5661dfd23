// From an instruction of a Python function to its line, by each version's own table.
#pragma once

#include <cstdint>

#include "lib/base/bytes.h"

namespace itrace::decode {

// `version` is 309 for 3.9, and `instruction` is as a python_frame has it. Zero if the instruction
// has no line, or the table, which may be cut or damaged, does not reach it.
int python_line(std::uint32_t version, Bytes table, int first_line, std::int32_t instruction);

}  // namespace itrace::decode
