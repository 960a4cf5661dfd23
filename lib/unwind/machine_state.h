// A thread's registers and copied stack, and one step from a function to its caller.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "lib/recording/recording.h"
#include "lib/symbols/frame_rule.h"

namespace itrace::decode {

// One of a sample's user registers, by its PERF_REG_X86_* number.
std::optional<std::uint64_t> user_register(const Sample& sample, unsigned number);

class MachineState {
 public:
  // Null unless the sample has the instruction and stack pointers.
  static std::optional<MachineState> of(const Sample& sample);

  // Where the sample's goroutine was left for the thread's own stack, if it was.
  static std::optional<MachineState> of_goroutine(const Sample& sample);

  using Value = std::optional<std::uint64_t>;

  std::uint64_t ip() const { return ip_; }
  std::uint64_t sp() const { return get(sp_).value_or(0); }
  Value frame_pointer() const { return get(bp_); }
  // A word of the stack.
  Value read(std::uint64_t address) const;
  bool is_64_bit() const { return word_ == 8; }

  // Each moves to the caller, or returns false if that needs something that was not recorded.
  bool step(const FrameRule& rule);
  bool step_by_frame_pointer();
  // Takes the next word of the stack for the return address, as at a function's entry.
  bool step_from_entry();
  // The return addresses of the sample's frame chain from this frame's on, if that has passed here.
  Bytes rest_of_chain(const Sample& sample) const;
  bool keeps_frame_pointer(const FrameRule& rule) const;

 private:
  Value get(std::uint64_t number) const;
  Value evaluate(const std::vector<DwarfOp>& expression, Value base) const;
  Value recover(const FrameRule::Saved& saved, std::uint64_t base) const;

  std::array<Value, kDwarfRegisters> registers_;
  std::uint64_t ip_ = 0;
  Bytes stack_;
  const Memory* memory_ = nullptr;
  std::uint64_t stack_start_ = 0;
  unsigned word_ = 8;
  unsigned sp_ = 7;
  unsigned bp_ = 6;
};

}  // namespace itrace::decode
