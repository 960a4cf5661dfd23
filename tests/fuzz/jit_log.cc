// The input is a jitdump, and then a perf map.
#include <cstdlib>

#include "lib/runtimes/jit/code_log.h"
#include "lib/runtimes/jit/engines.h"

namespace itrace::decode {
namespace {

void exercise(const CodeLog& log) {
  for (const CodeLog::Entry& entry :
       std::span{log.entries()}.first(std::min<std::size_t>(log.entries().size(), 64))) {
    const auto found = log.find(entry.start, entry.from);
    if (found && entry.start - log.entries().at(*found).start >= log.entries().at(*found).size)
      std::abort();
    if (log.line_at(entry, entry.size / 2).number < 0) std::abort();
    for (const char* file : {"libjvm.so", "node", "libcoreclr.so"}) {
      const JitEngine& engine = *engine_with_file(file, true);
      engine.is_standard(engine.parse(entry.name));
    }
  }
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  CodeLog dump;
  dump.read_dump({data, size});
  exercise(dump);
  CodeLog map;
  map.read_map(text_of({data, size}));
  exercise(map);
  return 0;
}

}  // namespace itrace::decode
