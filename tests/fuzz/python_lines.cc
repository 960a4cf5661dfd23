// The input is a first line and an instruction, of 32 bits each, and a table of lines.
#include <cstdlib>

#include "lib/runtimes/python/line_table.h"

namespace itrace::decode {

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  if (size < 8) return 0;
  const Bytes input{data, size};
  const auto first_line = load<std::int32_t>(input, 0);
  const auto instruction = load<std::int32_t>(input, 4);
  for (const std::uint32_t version : {309U, 310U, 311U, 314U}) {
    if (python_line(version, input.subspan(8), first_line, instruction) < 0) std::abort();
  }
  return 0;
}

}  // namespace itrace::decode
