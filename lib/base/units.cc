#include "lib/base/units.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>
#include <optional>
#include <set>

#include "lib/base/text.h"

namespace itrace {
namespace {

struct Quantity {
  double number = 0;
  std::string unit;        // In lower case.
  bool capital_m = false;  // The unit was "M".
};

// Takes one number and its unit off the front of `text`.
std::optional<Quantity> take_quantity(std::string_view& text) {
  constexpr std::string_view kDigits = "0123456789.";
  Quantity quantity;
  const std::string_view digits = text.substr(0, text.find_first_not_of(kDigits));
  const char* end = digits.data() + digits.size();
  const auto parsed = std::from_chars(digits.data(), end, quantity.number);
  if (parsed.ec != std::errc{} || parsed.ptr != end) return std::nullopt;
  text.remove_prefix(digits.size());
  const std::string_view unit = text.substr(0, text.find_first_of(kDigits));
  text.remove_prefix(unit.size());
  quantity.capital_m = trim(unit) == "M";
  for (const std::uint8_t c : bytes_of(trim(unit))) {
    quantity.unit += static_cast<char>(std::tolower(c));
  }
  return quantity;
}

std::optional<double> bytes_per(std::string_view unit) {
  if (unit.empty() || unit == "b" || unit == "bytes") return 1;
  const auto power = std::string_view{"kmgt"}.find(unit[0]);
  unit.remove_prefix(1);
  if (power == std::string_view::npos ||
      !(unit.empty() || unit == "b" || unit == "i" || unit == "ib")) {
    return std::nullopt;
  }
  return std::pow(1024.0, static_cast<double>(power + 1));
}

std::optional<double> nanoseconds_per(std::string_view unit) {
  constexpr std::array<std::pair<std::string_view, double>, 8> kUnits{{
      {"ns nsec", 1},
      {"us µs usec", 1e3},
      {"ms msec", 1e6},
      {"s sec second seconds", 1e9},
      {"m min minute minutes", 60e9},
      {"h hr hour hours", 3600e9},
      {"d day days", 86400e9},
      {"w week weeks", 7 * 86400e9},
  }};
  for (const auto& [names, scale] : kUnits) {
    const auto spellings = split(names, ' ');
    if (std::find(spellings.begin(), spellings.end(), unit) != spellings.end()) return scale;
  }
  return std::nullopt;
}

constexpr double kLargest = 9e18;

}  // namespace

Result<std::uint64_t> parse_size(std::string_view text) {
  std::string_view rest = trim(text);
  const auto quantity = take_quantity(rest);
  const auto scale = quantity ? bytes_per(quantity->unit) : std::nullopt;
  if (!quantity || !scale || !rest.empty() || quantity->number * *scale > kLargest ||
      (*scale == 1 && text.find('.') != std::string_view::npos)) {
    return fail(EINVAL, fmt::format("\"{}\" is not a size", printable(text)),
                "write it like 4M, 4MiB, 0.5G or 4194304");
  }
  return static_cast<std::uint64_t>(quantity->number * *scale);
}

std::string format_size(std::uint64_t bytes) {
  if (bytes < kKiB) return fmt::format("{} B", bytes);
  auto value = static_cast<double>(bytes) / 1024;
  for (const char* unit : {"KiB", "MiB", "GiB"}) {
    if (value < 1024) return fmt::format("{:.1f} {}", value, unit);
    value /= 1024;
  }
  return fmt::format("{:.1f} TiB", value);
}

Result<Duration> parse_duration(std::string_view text) {
  std::string_view rest = trim(text);
  if (rest == "0") return Duration{0};
  double total = 0;
  do {
    const auto quantity = take_quantity(rest);
    if (quantity && quantity->capital_m) {
      return fail(EINVAL, fmt::format("\"{}\" could mean months or minutes", printable(text)),
                  "write it like 30d or 1min");
    }
    const auto scale = quantity ? nanoseconds_per(quantity->unit) : std::nullopt;
    if (quantity && scale) total += quantity->number * *scale;
    if (!scale || total > kLargest) {
      return fail(EINVAL, fmt::format("\"{}\" is not a duration", printable(text)),
                  "write a number and a unit, like 250ms, 5s, 10min, 2h or 14d");
    }
  } while (!rest.empty());
  return Duration{std::llround(total)};
}

std::string format_duration(Duration duration) {
  const auto ns = static_cast<double>(duration.count());
  const double size = std::abs(ns);
  if (size < 1e3) return fmt::format("{} ns", duration.count());
  if (size < 1e6) return fmt::format("{:.1f} us", ns / 1e3);
  if (size < 1e9) return fmt::format("{:.1f} ms", ns / 1e6);
  if (size < 120e9) return fmt::format("{:.1f} s", ns / 1e9);
  if (size < 7200e9) return fmt::format("{:.1f} min", ns / 60e9);
  if (size < 2 * 86400e9) return fmt::format("{:.1f} h", ns / 3600e9);
  return fmt::format("{:.1f} d", ns / 86400e9);
}

Result<std::vector<int>> parse_cpu_list(std::string_view text) {
  std::set<int> cpus;
  for (const std::string_view range : split(trim(text), ',')) {
    const auto dash = range.find('-');
    const auto first = parse_number<int>(trim(range.substr(0, dash)));
    const auto last =
        dash == std::string_view::npos ? first : parse_number<int>(trim(range.substr(dash + 1)));
    if (!first || !last || *first > *last || *last >= kMaxCpus) {
      return fail(EINVAL, fmt::format("\"{}\" is not a list of CPUs", printable(text)),
                  "write it like 0-3,8");
    }
    for (int cpu = *first; cpu <= *last; ++cpu) cpus.insert(cpu);
  }
  return std::vector<int>{cpus.begin(), cpus.end()};
}

std::string format_cpu_list(const std::vector<int>& cpus) {
  std::vector<std::string> ranges;
  for (std::size_t first = 0; first < cpus.size();) {
    std::size_t last = first;
    while (last + 1 < cpus.size() && cpus[last + 1] == cpus[last] + 1) ++last;
    ranges.push_back(last == first ? std::to_string(cpus[first])
                                   : fmt::format("{}-{}", cpus[first], cpus[last]));
    first = last + 1;
  }
  return join(ranges, ",");
}

std::string format_ns(std::uint64_t nanoseconds) {
  return format_duration(Duration{std::min<std::uint64_t>(nanoseconds, INT64_MAX)});
}

}  // namespace itrace
