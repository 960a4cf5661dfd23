#include "lib/base/process_memory.h"

#include <fmt/core.h>

#include "lib/base/fd.h"
#include "lib/base/text.h"
#include "lib/base/units.h"

namespace itrace {

ProcessMemory memory_of(int pid) {
  enum { kResident = 1, kShared = 2, kData = 5 };
  const std::string pages = read_file(fmt::format("/proc/{}/statm", pid)).value_or("");
  const auto words = split(pages, ' ');
  if (words.size() <= kData) return {};
  const auto bytes = [&](std::size_t field) {
    return parse_number<std::uint64_t>(words[field]).value_or(0) * kPageSize;
  };
  return {bytes(kResident) - bytes(kShared), bytes(kData)};
}

}  // namespace itrace
