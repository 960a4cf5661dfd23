// The lengths of x86 instructions, up to the next branch.
#pragma once

#include <intel-pt.h>

#include <array>
#include <memory>
#include <vector>

#include "lib/base/bytes.h"

namespace itrace::decode {

// How a run of instructions ends.
enum class Exit : std::uint8_t {
  kConditional,
  kReturn,
  kCall,
  kJump,
  kFall,  // With no branch.
  kIndirectCall,
  kIndirectJump,
  kFarCall,  // System calls too.
  kFarReturn,
  kFarJump,
  kNoCode,  // These two have no instructions.
  kBadCode,
};

// libipt knows the length of any instruction, also of one that is newer than itself. It exports
// that only as part of a trace decoder, so this runs one on a trace of one taken branch.
class InstructionReader {
 public:
  struct Ending {
    Exit exit = Exit::kFall;
    std::uint64_t target = 0;  // Of a direct branch.
  };

  static constexpr std::size_t kMostInstructions = 256;

  InstructionReader();
  InstructionReader(const InstructionReader&) = delete;
  InstructionReader& operator=(const InstructionReader&) = delete;

  // Appends the lengths of those that begin in the first `limit` bytes of `code`, which is at `ip`.
  Ending read(Bytes code, std::size_t limit, std::uint64_t ip, pt_exec_mode mode,
              std::vector<std::uint8_t>& lengths);

 private:
  static constexpr std::size_t kTraceSize = 30;

  std::array<std::uint8_t, kTraceSize> trace_{};
  Bytes code_;
  std::uint64_t ip_ = 0;
  std::unique_ptr<pt_insn_decoder, void (*)(pt_insn_decoder*)> decoder_{nullptr,
                                                                        pt_insn_free_decoder};
};

}  // namespace itrace::decode
