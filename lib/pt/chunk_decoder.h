// Follows one chunk's packets through the code, from block to block.
#pragma once

#include <memory>

#include "lib/pt/chunks.h"
#include "lib/pt/routines.h"
#include "lib/pt/steps.h"

namespace itrace::decode {

// For one thread at a time. What it gives for a chunk does not depend on what it decoded before.
class ChunkDecoder {
 public:
  static std::unique_ptr<ChunkDecoder> create(const Recording& recording,
                                              const SymbolIndex& symbols, RoutineTable& routines);
  virtual ~ChunkDecoder() = default;

  virtual DecodedChunk decode(const Chunk& chunk, FlowOptions::Detail detail) = 0;
};

}  // namespace itrace::decode
