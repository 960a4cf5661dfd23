// One row of a file's call frame information, copied out of libdw so that it can be cached.
#pragma once

#include <cstdint>
#include <vector>

namespace itrace::decode {

// x86-64's sixteen registers and its return address, by their DWARF numbers.
inline constexpr unsigned kDwarfRegisters = 17;

struct DwarfOp {
  std::uint8_t code = 0;
  std::uint64_t first = 0;
  std::uint64_t second = 0;
};

struct FrameRule {
  // Where the caller's value of one register is.
  struct Saved {
    unsigned number = 0;
    // In memory at the frame's address plus this, unless there is an expression.
    std::int64_t offset = 0;
    // Gives an address, or the value itself if it ends in DW_OP_stack_value or names a register.
    std::vector<DwarfOp> expression;
  };

  // The frame's address is this register plus this offset, unless there is an expression.
  unsigned base_register = 0;
  std::int64_t base_offset = 0;
  std::vector<DwarfOp> base_expression;

  // Registers that are not listed keep their values.
  std::vector<Saved> saved;
  unsigned return_register = 0;
  // There is no caller, as in _start.
  bool outermost = false;
  // The "caller" was interrupted by a signal, so its address is not a return address.
  bool signal_frame = false;
  // So was the caller of a function that a Go program's signal handler has made it call.
  bool injected = false;
  // Go may have left a goroutine's stack here for the thread's own. Its callers are then there.
  bool leaves_goroutine = false;
  // It keeps a frame pointer, though the rule does not use that.
  bool has_frame_pointer = false;
};

}  // namespace itrace::decode
