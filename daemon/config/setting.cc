#include "daemon/config/setting.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cctype>
#include <numeric>

#include "daemon/config/program_path.h"
#include "lib/base/text.h"

namespace itrace::config {
namespace {

constexpr std::size_t kMaxQuoted = 200;
// A smaller number without a unit is more likely a share, or a count of megabytes.
constexpr std::uint64_t kLeastBareSize = 64 * kKiB;

std::string lower(std::string_view text) {
  std::string result;
  for (const std::uint8_t c : bytes_of(text)) result += static_cast<char>(std::tolower(c));
  return result;
}

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char c : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j < row.size(); ++j) {
      const std::size_t replaced = diagonal + (c == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

Failure bad(std::string_view value, std::string_view why, std::string remedy) {
  return fail(EINVAL, fmt::format("\"{}\" {}", printable(value.substr(0, kMaxQuoted)), why),
              std::move(remedy));
}

// "4M": a size as the configuration takes it back.
std::string exact_size(std::uint64_t bytes) {
  if (bytes != 0 && bytes % kGiB == 0) return fmt::format("{}G", bytes / kGiB);
  if (bytes != 0 && bytes % kMiB == 0) return fmt::format("{}M", bytes / kMiB);
  if (bytes != 0 && bytes % kKiB == 0) return fmt::format("{}K", bytes / kKiB);
  return std::to_string(bytes);
}

std::optional<bool> parse_bool(std::string_view text) {
  const std::string word = lower(text);
  if (word == "true" || word == "yes" || word == "on" || word == "1") return true;
  if (word == "false" || word == "no" || word == "off" || word == "0") return false;
  return std::nullopt;
}

}  // namespace

std::string Setting::where() const {
  const std::string name = printable(join(key, ".").substr(0, kMaxQuoted));
  return file.empty() ? name : fmt::format("{}:{}: {}", printable(file), line, name);
}

std::string suggest(std::string_view word, const std::vector<std::string>& known) {
  const std::string typed = lower(word.substr(0, kMaxQuoted));
  std::size_t least = std::max<std::size_t>(2, typed.size() / 3) + 1;
  const std::string* best = nullptr;
  for (const std::string& name : known) {
    const bool part = typed.size() >= 3 && name.find(typed) != std::string::npos;
    const std::size_t distance = std::min(edit_distance(typed, name), part ? 2 : SIZE_MAX);
    if (distance < least && distance < name.size()) {
      least = distance;
      best = &name;
    }
  }
  if (best != nullptr) return fmt::format("did you mean \"{}\"?", *best);
  return "use one of: " + join(known, ", ");
}

Result<std::size_t> choose(std::string_view word, const std::vector<std::string>& names) {
  std::string typed = lower(trim(word));
  std::replace(typed.begin(), typed.end(), '_', '-');
  const auto found = std::find(names.begin(), names.end(), typed);
  if (found == names.end()) return bad(word, "is not one of the choices", suggest(word, names));
  return static_cast<std::size_t>(found - names.begin());
}

Result<std::string> text_value(const Setting& setting) {
  if (setting.shape != Setting::Shape::kValue) {
    return fail(EINVAL, "takes one value, not a list or a table", "remove the brackets");
  }
  return std::string{trim(setting.values.front())};
}

Result<bool> bool_value(const Setting& setting) {
  ITRACE_TRY(text, text_value(setting));
  const auto flag = parse_bool(text);
  if (!flag) return bad(text, "is not a yes or no", "write true or false");
  return *flag;
}

Result<Enabled> enabled_value(const Setting& setting) {
  ITRACE_TRY(text, text_value(setting));
  if (lower(text) == "auto") return Enabled::kAuto;
  const auto flag = parse_bool(text);
  if (!flag) return bad(text, "is not one of the choices", "write \"auto\", true or false");
  return *flag ? Enabled::kRequired : Enabled::kOff;
}

Result<std::uint32_t> count_value(const Setting& setting, std::uint32_t least, std::uint32_t most) {
  ITRACE_TRY(text, text_value(setting));
  const auto number = parse_number<std::uint32_t>(text);
  if (!number || *number < least || *number > most) {
    return bad(text, "is not allowed",
               fmt::format("write a whole number from {} to {}", least, most));
  }
  return *number;
}

Result<std::uint64_t> size_value(const Setting& setting, std::uint64_t least, std::uint64_t most) {
  ITRACE_TRY(text, text_value(setting));
  ITRACE_TRY(bytes, parse_size(text));
  if (bytes < least) {
    return bad(text, fmt::format("is only {} bytes", bytes),
               fmt::format("use at least \"{}\"", exact_size(least)));
  }
  if (least == 0 && bytes != 0 && bytes < kLeastBareSize && parse_number<std::uint64_t>(text)) {
    return bad(text, fmt::format("is only {} bytes", bytes),
               fmt::format("give it a unit, like \"{}M\"", bytes));
  }
  if (bytes > most) {
    return bad(text, "is too large", fmt::format("use at most \"{}\"", exact_size(most)));
  }
  return bytes;
}

Result<std::uint64_t> ring_size_value(const Setting& setting) {
  ITRACE_TRY(bytes, size_value(setting, 4 * kKiB, kGiB));
  if (!std::has_single_bit(bytes)) {
    return bad(setting.values.front(), "is not a power of two",
               fmt::format("use \"{}\" or \"{}\"", exact_size(std::bit_floor(bytes)),
                           exact_size(std::bit_ceil(bytes))));
  }
  return bytes;
}

Result<Duration> duration_value(const Setting& setting, Duration least, Duration most) {
  ITRACE_TRY(text, text_value(setting));
  ITRACE_TRY(length, parse_duration(text));
  if (length >= least && length <= most) return length;
  return fail(EINVAL, fmt::format("\"{}\" is out of range", printable(text)),
              fmt::format("use from {} to {}", format_duration(least), format_duration(most)));
}

Result<Limit> limit_value(const Setting& setting, std::uint64_t least) {
  ITRACE_TRY(text, text_value(setting));
  if (!text.ends_with('%')) {
    auto bytes = size_value(setting, least, UINT64_MAX);
    if (bytes) return Limit{.bytes = *bytes};
    bytes.error().remedy += ", or a share like \"10%\"";
    return fail(bytes.error());
  }
  const std::string_view digits = trim(std::string_view{text}.substr(0, text.size() - 1));
  const char* end = digits.data() + digits.size();
  double percent = -1;
  const auto parsed = std::from_chars(digits.data(), end, percent);
  const bool in_range = percent <= 100 && (least == 0 ? percent >= 0 : percent > 0);
  if (parsed.ec != std::errc{} || parsed.ptr != end || !in_range) {
    return bad(text, "is not a usable share", "write it like \"2%\" or \"0.5%\", up to \"100%\"");
  }
  return Limit{.percent = percent};
}

Result<CpuChoice> cpus_value(const Setting& setting) {
  const std::string text = lower(trim(join(setting.values, ",")));
  if (text == "auto") return CpuChoice{};
  if (text == "all") return CpuChoice{.kind = CpuChoice::Kind::kAll, .listed = {}};
  auto cpus = parse_cpu_list(text);
  if (!cpus || cpus->empty()) {
    return bad(text, "names no CPUs", "write \"auto\", \"all\" or a list like \"0-3,8\"");
  }
  return CpuChoice{.kind = CpuChoice::Kind::kListed, .listed = std::move(*cpus)};
}

Result<Matcher> match_value(const Setting& setting) {
  if (setting.shape == Setting::Shape::kTable) {
    return fail(EINVAL, "takes a list, not a table", "write it like [\"comm=nginx\"]");
  }
  std::vector<std::string> terms;
  for (const std::string& term : setting.values) terms.emplace_back(trim(term));
  ITRACE_TRY(matcher, Matcher::parse(terms));
  for (const MatchTerm& term : matcher.terms()) {
    if (term.field == MatchTerm::Field::kExe) ITRACE_CHECK(check_program_path(term.glob));
  }
  return std::move(matcher);
}

Result<Rate> rate_value(const Setting& setting) {
  constexpr std::uint32_t kMaxCount = 1000000;
  ITRACE_TRY(text, text_value(setting));
  const auto parts = split(text, '/');
  if (parts.size() == 2) {
    const auto count = parse_number<std::uint32_t>(trim(parts[0]));
    auto period = parse_duration(parts[1]);
    if (!period) period = parse_duration(fmt::format("1{}", parts[1]));
    if (count && *count >= 1 && *count <= kMaxCount && period && period->count() > 0) {
      return Rate{.count = *count, .period = *period};
    }
  }
  return bad(text, "is not a rate",
             "write a count from 1 to 1000000 and a period, like \"3/min\" or \"1/10s\"");
}

Result<std::string> address_value(const Setting& setting) {
  ITRACE_TRY(text, text_value(setting));
  if (text.empty()) return text;
  const auto colon = text.rfind(':');
  const std::string host = text.substr(0, colon);
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (colon == std::string::npos || host.empty() ||
      host.find_first_of(bracketed ? " /" : " /:") != std::string::npos ||
      !parse_number<std::uint16_t>(std::string_view{text}.substr(colon + 1))) {
    return bad(text, "is not an address",
               "write HOST:PORT, like \"0.0.0.0:7443\" or \"[::1]:7443\"");
  }
  return text;
}

Result<std::string> path_value(const Setting& setting) {
  ITRACE_TRY(text, text_value(setting));
  if (text.empty() || text.starts_with('/')) return text;
  return setting.file.substr(0, setting.file.rfind('/') + 1) + text;
}

}  // namespace itrace::config
