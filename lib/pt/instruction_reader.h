// The length and kind of a single x86 instruction.
#pragma once

#include <intel-pt.h>

#include <array>
#include <memory>
#include <vector>

#include "lib/base/bytes.h"

namespace itrace::decode {

struct Instruction {
  std::uint8_t size = 0;  // Zero if the bytes are no instruction.
  pt_insn_class kind = ptic_error;
  bool indirect = false;  // A jump or call through a register or memory.
};

// libipt's blocks tell neither, and it exports its instruction decoder only as part of a trace
// decoder. So this one runs that on a trace of one instruction, and remembers the answers.
class InstructionReader {
 public:
  InstructionReader();
  InstructionReader(const InstructionReader&) = delete;
  InstructionReader& operator=(const InstructionReader&) = delete;

  // The one that `code` starts with. Those bytes must stay as they are while the reader lives.
  Instruction read(Bytes code, pt_exec_mode mode) {
    Entry& entry = cache_[reinterpret_cast<std::uintptr_t>(code.data()) % kCacheSize];
    if (entry.code != code.data() || entry.mode != mode) {
      entry = {code.data(), mode, decode(code, mode)};
    }
    return entry.instruction;
  }

 private:
  static constexpr std::size_t kCacheSize = 1 << 15;
  static constexpr std::size_t kTraceSize = 32;

  struct Entry {
    const std::uint8_t* code = nullptr;
    pt_exec_mode mode = ptem_unknown;
    Instruction instruction;
  };

  Instruction decode(Bytes code, pt_exec_mode mode);

  std::vector<Entry> cache_{kCacheSize};
  std::array<std::uint8_t, kTraceSize> trace_{};
  Bytes code_;
  std::unique_ptr<pt_insn_decoder, void (*)(pt_insn_decoder*)> decoder_{nullptr,
                                                                        pt_insn_free_decoder};
};

}  // namespace itrace::decode
