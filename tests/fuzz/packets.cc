// The input is a thread's Intel PT packets, for the seeds' program.
#include <cstdlib>

#include "tests/fuzz/exercise.h"
#include "tests/fuzz/seed_snapshot.h"

namespace itrace::decode {

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  Recording& recording = seed_snapshot();
  recording.traces.resize(1);
  recording.traces[0].pieces = {{{data, size}}};
  exercise(recording);

  // Counting takes a shorter way through the same code.
  const SymbolIndex symbols{recording};
  FlowDecoder decoder{recording, symbols};
  FlowSink ignore;
  const auto totals = [&](FlowOptions::Detail detail) {
    const FlowTotals found = decoder.decode(*Filter::create(recording), {detail, 1, {}}, ignore);
    return std::pair{found.instructions, found.gaps};
  };
  // The bounds on one chunk's output are not the same for both.
  constexpr std::uint64_t kWithinBounds = 1 << 20;
  const auto counted = totals(FlowOptions::Detail::kCounts);
  if (counted.first < kWithinBounds && counted != totals(FlowOptions::Detail::kInstructions))
    std::abort();
  return 0;
}

}  // namespace itrace::decode
