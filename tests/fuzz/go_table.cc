// The input is a .gopclntab, which stands for all the rest of its program too.
#include "lib/runtimes/go/table.h"

#include <cstdlib>

namespace itrace::decode {

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const Bytes input{data, size};
  const auto bytes_at = [&](std::uint64_t address) { return input.subspan(address % (size + 1)); };
  const GoTable table{input, {0, 0x1000, 8, bytes_at, [&](std::uint64_t address) {
                                return load<std::uint64_t>(bytes_at(address), 0);
                              }}};
  for (std::size_t index = 0; index < std::min<std::size_t>(table.size(), 16); ++index) {
    const GoTable::Entry entry = table.entry(index);
    for (const std::uint64_t address : {entry.start, entry.start + 20, entry.end - 1}) {
      if (table.index_at(address) >= table.size() ||
          table.frame_size(entry, address).value_or(0) < 0 || table.source(entry, address).empty())
        std::abort();
    }
  }
  return 0;
}

}  // namespace itrace::decode
