#include "lib/recording/filter.h"

#include <fmt/core.h>

#include <algorithm>
#include <ctime>
#include <optional>

#include "lib/base/match.h"
#include "lib/base/text.h"
#include "lib/base/units.h"

namespace itrace::decode {
namespace {

// ".25" or nothing, as nanoseconds.
std::optional<Time> parse_fraction(std::string_view text) {
  if (text.empty()) return 0;
  if (text[0] != '.' || text.size() > 10) return std::nullopt;
  std::string digits{text.substr(1)};
  digits.resize(9, '0');
  return parse_number<Time>(digits);
}

std::optional<Time> parse_seconds(std::string_view text) {
  const std::size_t point = std::min(text.find('.'), text.size());
  const auto whole = parse_number<Time>(text.substr(0, point));
  const auto fraction = parse_fraction(text.substr(point));
  if (!whole || !fraction || *whole >= kForever / kSecond) return std::nullopt;
  return *whole * kSecond + *fraction;
}

// Nanoseconds since 1970.
std::optional<std::int64_t> parse_date(std::string text) {
  const bool utc = text.ends_with('Z');
  if (utc) text.pop_back();
  std::replace(text.begin(), text.end(), 'T', ' ');
  std::tm fields{};
  const char* rest = ::strptime(text.c_str(), "%Y-%m-%d %H:%M:%S", &fields);
  const auto fraction = rest != nullptr ? parse_fraction(rest) : std::nullopt;
  if (!fraction || fields.tm_year < 70 || fields.tm_year > 300) return std::nullopt;
  fields.tm_isdst = -1;
  const std::int64_t seconds = utc ? ::timegm(&fields) : std::mktime(&fields);
  return seconds * std::int64_t{kSecond} + static_cast<std::int64_t>(*fraction);
}

Result<Time> before_end(const Recording& recording, std::string_view text) {
  ITRACE_TRY(span, parse_duration(text));
  return recording.end - std::min(recording.end, static_cast<Time>(span.count()));
}

Result<Time> parse_time(const Recording& recording, const std::string& text) {
  if (text[0] == '-') return before_end(recording, text.substr(1));
  if (text[0] == '+') {
    ITRACE_TRY(span, parse_duration(text.substr(1)));
    return recording.start + static_cast<Time>(span.count());
  }
  if (const auto seconds = parse_seconds(text)) return *seconds;
  const auto date = parse_date(text);
  if (!date) {
    return fail(EINVAL, fmt::format("'{}' is not a time", text),
                "give seconds as they are printed, +2ms from the start, -2ms from the end, or "
                "'2026-01-31 14:25:30.5'");
  }
  if (!recording.wall_offset) {
    return fail(EINVAL, "this recording does not say what the date was",
                "give seconds as they are printed, +2ms from the start, or -2ms from the end");
  }
  if (*date < *recording.wall_offset) return 0;
  return static_cast<Time>(*date) - static_cast<Time>(*recording.wall_offset);
}

bool matches(const Matcher& matcher, const Thread& thread) {
  if (matcher.empty()) return true;
  const Process& process = *thread.process;
  Subject subject{process.pid, thread.tid,  process.comm,  thread.name(),
                  process.exe, process.uid, process.cgroup};
  subject.pod = process.pod;
  return matcher.matches(subject) ||
         std::any_of(thread.names.begin(), thread.names.end(), [&](const auto& name) {
           subject.thread_comm = name.second;
           // The name that a thread inherits, and drops at once, is its creator's.
           return &name != &thread.names.front() && matcher.matches(subject);
         });
}

}  // namespace

Result<Filter> Filter::create(const Recording& recording, const FilterOptions& options) {
  ITRACE_TRY(matcher, Matcher::parse(options.match));
  Filter filter;
  for (const Thread& thread : recording.threads) {
    filter.threads.push_back(!thread.process->omitted && matches(matcher, thread));
  }
  if (!options.from.empty()) {
    ITRACE_TRY(from, parse_time(recording, options.from));
    filter.from = from;
  }
  if (!options.to.empty()) {
    ITRACE_TRY(to, parse_time(recording, options.to));
    filter.to = to;
  }
  if (!options.last.empty()) {
    ITRACE_TRY(span, parse_duration(options.last));
    const Time end = std::min(filter.to, recording.end);
    filter.from = std::max(filter.from, end - std::min(end, static_cast<Time>(span.count())));
  }
  if (filter.from > filter.to) return fail(EINVAL, "--from is later than --to");
  return filter;
}

std::string format_time(Time time) {
  return fmt::format("{}.{:09}", time / kSecond, time % kSecond);
}

}  // namespace itrace::decode
