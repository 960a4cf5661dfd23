// What decoding one chunk yields: the few moments that matter to call stacks, by thread.
#pragma once

#include <cstdint>
#include <vector>

#include "lib/pt/flow.h"

namespace itrace::decode {

struct Step {
  enum class Kind : std::uint8_t {
    kBegin,  // The thread runs on at `to`.
    kEnd,    // It stops after `from`, and would go on at `to` if that is not zero.
    kGap,    // `to` is an index into DecodedChunk::gaps.
    kCall,
    kReturn,
    kInterrupt,  // Into traced kernel code; `from` has yet to run.
    // These three appear only where they leave a function.
    kJump,
    kConditionalJump,
    kIndirectJump,
  };

  Time time = 0;
  std::uint64_t from = 0;
  std::uint64_t to = 0;
  const Routine* routine = nullptr;  // The one at `to`; for kEnd, where it stopped. Null for kGap.
  std::uint32_t instructions = 0;    // How many the chunk has had so far.
  Kind kind = Kind::kBegin;
  std::uint8_t size = 0;      // Of the instruction at `from`, for a call or system call.
  bool at_entry = false;      // `to` is the routine's first instruction.
  bool ends_handler = false;  // It is the kEnd of the system call that ends a signal's handler.
  bool aborts = false;        // It is the jump of a transaction that has failed before `from` ran.
};

struct DecodedChunk {
  // Steps of one thread with no kernel between them. The first is a kBegin, or a lone kGap; the
  // last is a kEnd or a kGap.
  struct Slice {
    const Thread* thread = nullptr;
    std::uint32_t first = 0;
    std::uint32_t end = 0;
  };

  std::vector<Slice> slices;
  std::vector<Step> steps;
  std::vector<Gap> gaps;
  std::vector<std::uint64_t> addresses;  // Of every instruction, if they were asked for.
  bool timed = false;
};

}  // namespace itrace::decode
