#include "lib/runtimes/python/line_table.h"

#include <climits>

namespace itrace::decode {
namespace {

// Pairs of steps in bytes and in lines. The last line lasts to the end of the code.
std::int64_t line_in_lnotab(Bytes table, std::int64_t line, std::int64_t offset) {
  for (; table.size() >= 2 && (offset -= table[0]) >= 0; table = table.subspan(2))
    line += static_cast<std::int8_t>(table[1]);
  return line;
}

// Pairs of a length in bytes and the step to its line.
std::int64_t line_in_ranges(Bytes table, std::int64_t line, std::int64_t offset) {
  for (; table.size() >= 2; table = table.subspan(2)) {
    const auto step = static_cast<std::int8_t>(table[1]);
    if (step != INT8_MIN) line += step;
    if ((offset -= table[0]) < 0) return step != INT8_MIN ? line : 0;
  }
  return 0;
}

// Six bits a byte, and the sign in the lowest.
std::int64_t signed_number(Bytes bytes) {
  std::int64_t number = 0;
  for (std::size_t index = 0; index < bytes.size() && index < 6; ++index) {
    number |= std::int64_t{bytes[index] & 63} << 6 * index;
    if ((bytes[index] & 64) == 0) break;
  }
  return (number & 1) != 0 ? -(number >> 1) : number >> 1;
}

// Only the first byte of an entry has its top bit set. It holds a form, and a length in words.
std::int64_t line_in_locations(Bytes table, std::int64_t line, std::int64_t offset) {
  constexpr int kOneLine = 10;
  constexpr int kNoColumns = 13;
  constexpr int kNone = 15;
  for (std::size_t at = 0; at < table.size(); ++at) {
    if ((table[at] & 128) == 0) continue;
    const int form = table[at] >> 3 & 15;
    if (form >= kOneLine && form < kNoColumns) line += form - kOneLine;
    if (form >= kNoColumns && form < kNone) line += signed_number(table.subspan(at + 1));
    if ((offset -= 2L * ((table[at] & 7) + 1)) < 0) return form != kNone ? line : 0;
  }
  return 0;
}

}  // namespace

int python_line(std::uint32_t version, Bytes table, int first_line, std::int32_t instruction) {
  // A call that has yet to begin.
  if (instruction < 0) return instruction >= -2 && first_line > 0 ? first_line : 0;
  const std::int64_t line = version <= 309   ? line_in_lnotab(table, first_line, instruction)
                            : version == 310 ? line_in_ranges(table, first_line, 2L * instruction)
                                             : line_in_locations(table, first_line, instruction);
  return line > 0 && line <= INT_MAX ? static_cast<int>(line) : 0;
}

}  // namespace itrace::decode
