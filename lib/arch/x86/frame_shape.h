// Where a function keeps its return address and its caller's registers, from its instructions
// alone.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "lib/base/bytes.h"

namespace itrace::x86 {

// A register's value at the place in question, plus the first offset. Each further offset is added
// after a load from memory.
struct Term {
  unsigned number = 0;  // DWARF's.
  std::vector<std::int64_t> offsets{0};

  bool operator==(const Term&) const = default;
};

struct FrameShape {
  Term return_slot;
  std::vector<std::pair<unsigned, Term>> restored;
};

struct Code {
  // From an address to the end of what is there.
  std::function<Bytes(std::uint64_t)> from;
  bool is_64_bit = true;
  // Of the function, if known.
  std::uint64_t start = 0;
  std::uint64_t end = 0;
};

// By following the code from `address` to a return.
std::optional<FrameShape> shape_by_epilogue(const Code& code, std::uint64_t address);
// By following it from the function's start to `address`, for a function that never returns.
std::optional<FrameShape> shape_by_prologue(const Code& code, std::uint64_t address);
// Places before `address` that look like the start of a function, nearest first.
std::vector<std::uint64_t> likely_starts(const Code& code, std::uint64_t address);
// Whether the code at a return address only ends its thread, as after the first call of one.
bool ends_thread(const Code& code, std::uint64_t address);
// If it is the return from a signal handler: how far up the stack the interrupted registers are.
std::optional<std::int64_t> signal_return(Bytes code, bool is_64_bit);

struct FramePointer {
  bool is_kept = false;
  // How far below it the stack pointer is after the prologue, if that never moves again.
  std::optional<std::uint64_t> depth;
};
// `code` is a whole 64-bit function.
FramePointer frame_pointer_of(Bytes code);

}  // namespace itrace::x86
