#include "client/itracectl/commands/since.h"

#include <fmt/core.h>

#include <cstring>
#include <ctime>

#include "lib/base/text.h"
#include "lib/base/units.h"

namespace itrace::ctl {
namespace {

std::tm midnight_of(std::time_t time) {
  std::tm day{};
  ::localtime_r(&time, &day);
  day.tm_hour = day.tm_min = day.tm_sec = 0;
  day.tm_isdst = -1;
  return day;
}

std::optional<std::int64_t> parse_calendar(const std::string& text, std::int64_t now) {
  for (const char* format : {"%F %T", "%FT%T", "%a %F %T", "%F %R", "%FT%R", "%F", "%T", "%R"}) {
    std::tm time = midnight_of(now);
    const char* end = ::strptime(text.c_str(), format, &time);
    if (end == nullptr) continue;
    if (*end == '.') end += 1 + std::strspn(end + 1, "0123456789");
    const std::string zone{trim(end)};
    std::tm offset{};
    const char* zone_end = ::strptime(zone.c_str(), "%z", &offset);
    if (zone == "UTC" || (zone_end != nullptr && *zone_end == '\0')) {
      return ::timegm(&time) - offset.tm_gmtoff;
    }
    const std::int64_t local = std::mktime(&time);
    if (zone.empty() || zone == time.tm_zone) return local;
  }
  return std::nullopt;
}

}  // namespace

Result<std::int64_t> parse_since(std::string_view text, std::int64_t now) {
  text = trim(text);
  if (text == "now") return now;
  if (text == "today" || text == "yesterday") {
    std::tm day = midnight_of(now);
    if (text == "yesterday") --day.tm_mday;
    return std::mktime(&day);
  }
  if (text.starts_with('@')) {
    if (const auto seconds = parse_number<std::int64_t>(text.substr(1, text.find('.') - 1))) {
      return *seconds;
    }
  }
  if (const auto time = parse_calendar(std::string{text}, now)) return *time;
  std::string_view span = text.substr(text.starts_with('-') ? 1 : 0);
  if (span.ends_with(" ago")) span.remove_suffix(4);
  if (const auto age = parse_duration(span)) {
    return now - std::chrono::ceil<std::chrono::seconds>(*age).count();
  }
  return fail(EINVAL, fmt::format("\"{}\" is not a time", text),
              R"(write "2026-01-31 14:25", "14:25", "yesterday" or "2h ago")");
}

Result<> set_time(const Invocation& given, const std::string& option,
                  const std::function<google::protobuf::Timestamp*()>& field) {
  if (!given.has(option)) return {};
  const auto seconds = parse_since(given.value(option), std::time(nullptr));
  if (!seconds) return wrong_usage(option + ": " + seconds.error().message, seconds.error().remedy);
  field()->set_seconds(*seconds);
  return {};
}

}  // namespace itrace::ctl
