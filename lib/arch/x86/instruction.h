// What x86-64 instructions do, by Zydis. Each function reads the one that `code` begins with.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "lib/base/bytes.h"

namespace itrace::x86 {

struct MemoryOperand {
  std::uint64_t address = 0;
  std::string text;  // As objdump writes it: "0x10(%rax,%rcx,8)".
};

// Gives a register by its PERF_REG_X86_* number, if it is known.
using Registers = std::function<std::optional<std::uint64_t>(unsigned number)>;

// The explicit memory operand. Null where its address is not certain: string instructions, segment
// overrides, operands relative to the instruction pointer, and gathers.
std::optional<MemoryOperand> memory_operand(Bytes code, const Registers& registers);

// Whether it writes to the stack, and touches no other memory: a push of a register, or a direct
// call.
bool only_pushes(Bytes code);

bool is_return(Bytes code);

// Where the call leads that ends with `code`, at `next_address`. Zero for an indirect one.
std::optional<std::uint64_t> call_before(Bytes code, std::uint64_t next_address, bool is_64_bit);

// Those that leave a whole function's `code`, or may.
struct Jump {
  std::uint64_t address;
  std::uint64_t target;  // Zero if it is indirect.
};
std::vector<Jump> jumps_out(Bytes code, std::uint64_t address, bool is_64_bit);

// The result of a method that only returns a constant, a member or a member's address.
std::optional<std::uint64_t> returned_by_getter(
    Bytes code, std::uint64_t address, std::uint64_t object,
    const std::function<std::optional<std::uint64_t>(std::uint64_t)>& read);

// What a stretch of straight code at `address` refers to.
struct References {
  std::vector<std::uint64_t> jump_slots;      // jmp *disp(%rip)
  std::vector<std::uint64_t> addresses;       // lea disp(%rip)
  std::optional<std::uint64_t> first_pushed;  // push $number
};
References references_in(Bytes code, std::uint64_t address);

}  // namespace itrace::x86
