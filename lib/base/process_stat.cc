#include "lib/base/process_stat.h"

#include <fmt/core.h>

#include "lib/base/fd.h"
#include "lib/base/text.h"
#include "lib/base/units.h"

namespace itrace {
namespace {

constexpr std::size_t kState = 3;

// From the third on. The name, which is second, may hold anything.
std::string stat_field(int pid, std::size_t place) {
  const std::string stat = read_file(fmt::format("/proc/{}/stat", pid)).value_or("");
  const auto fields =
      split(trim(std::string_view{stat}.substr(std::min(stat.rfind(')'), stat.size()))), ' ');
  return place - 2 < fields.size() ? std::string{fields[place - 2]} : "";
}

}  // namespace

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

std::optional<std::int64_t> stat_number(int pid, std::size_t place) {
  return parse_number<std::int64_t>(stat_field(pid, place));
}

bool wants_cpu(int pid) { return stat_field(pid, kState) == "R"; }

bool is_idle(int pid) {
  const std::string state = stat_field(pid, kState);
  return state == "S" || state == "Z" || state.empty();
}

}  // namespace itrace
