// Which memory an x86-64 instruction touches. The kernel's crash record lacks the fault address.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "lib/base/bytes.h"
#include "lib/decode/recording.h"

namespace itrace::ctl::show {

struct MemoryOperand {
  std::uint64_t address = 0;
  std::string text;  // As objdump writes it: "0x10(%rax,%rcx,8)".
};

// The explicit memory operand of the instruction that `code` begins with, given the sample's
// registers. Null where that is not certain: string instructions, segment overrides, operands
// relative to the instruction pointer, gathers, and AVX-512 with a short displacement.
std::optional<MemoryOperand> memory_operand(Bytes code, const decode::Sample& sample);

}  // namespace itrace::ctl::show
