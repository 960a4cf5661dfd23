#include "daemon/api/service/validate.h"

#include <fmt/core.h>

#include <algorithm>

#include "daemon/api/service/limits.h"

namespace itrace::api {
namespace {

constexpr std::int64_t kNsPerSecond = 1'000'000'000;
constexpr std::chrono::hours kYear{365 * 24};

Result<> check_size(std::string_view field, const std::string& text, std::size_t limit) {
  if (text.size() <= limit) return {};
  return fail(EINVAL, fmt::format("{} has {} bytes", field, text.size()),
              fmt::format("use at most {}", limit));
}

Result<Duration> to_duration(std::string_view field, const google::protobuf::Duration& duration,
                             std::chrono::seconds limit) {
  if (duration.seconds() < 0 || duration.nanos() < 0 || duration.nanos() >= kNsPerSecond) {
    return fail(EINVAL, fmt::format("{} is negative or malformed", field));
  }
  if (duration.seconds() > limit.count() - (duration.nanos() > 0 ? 1 : 0)) {
    return fail(EINVAL, fmt::format("{} is too long", field),
                fmt::format("use at most {}", format_duration(limit)));
  }
  return std::chrono::seconds{duration.seconds()} + Duration{duration.nanos()};
}

Result<Matcher> parse_match(const google::protobuf::RepeatedPtrField<std::string>& terms,
                            Matcher::Of of) {
  if (terms.size() > kMaxTerms) {
    return fail(EINVAL, fmt::format("match has {} terms", terms.size()),
                fmt::format("use at most {}", kMaxTerms));
  }
  return Matcher::parse({terms.begin(), terms.end()}, of);
}

std::int64_t to_ns(const google::protobuf::Timestamp& time) {
  constexpr std::int64_t kLastSecond = INT64_MAX / kNsPerSecond - 1;
  return std::clamp<std::int64_t>(time.seconds(), 0, kLastSecond) * kNsPerSecond +
         std::clamp<std::int64_t>(time.nanos(), 0, kNsPerSecond);
}

Result<> set_span(const v1::TakeSnapshotRequest& given, SnapshotRequest& request) {
  const std::int64_t now = Duration{std::chrono::system_clock::now().time_since_epoch()}.count();
  request.since_ns = given.has_since() ? std::max<std::int64_t>(to_ns(given.since()), 1) : 0;
  // Clients give whole seconds, so their "now" has just passed.
  if (given.has_until() && to_ns(given.until()) < now - kNsPerSecond)
    request.until_ns = std::max<std::int64_t>(to_ns(given.until()), 1);
  if (given.has_last() && (given.has_since() || given.has_until()))
    return fail(EINVAL, "last counts back from now", "give either last, or a start and an end");
  if (request.since_ns > now)
    return fail(EINVAL, "the start is in the future", "give an earlier one");
  if (request.until_ns != 0 && request.until_ns <= request.since_ns)
    return fail(EINVAL, "the end is not after the start", "swap them");
  if (request.until_ns != 0 && request.after.count() != 0)
    return fail(EINVAL, "a span that has ended cannot run on", "leave out the end, or after");
  return {};
}

}  // namespace

Result<> validate_id(const std::string& id) {
  const bool plain = std::all_of(id.begin(), id.end(), [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '-' || letter == '_';
  });
  if (plain && !id.empty() && id.size() <= kMaxNameBytes) return {};
  return fail(EINVAL, fmt::format("\"{}\" is not a snapshot id", id.substr(0, kMaxNameBytes)),
              "give an id, a unique prefix of one, or \"latest\"");
}

Result<SnapshotRequest> to_request(const v1::TakeSnapshotRequest& request) {
  ITRACE_CHECK(check_size("reason", request.reason(), kMaxReasonBytes));
  ITRACE_CHECK(check_size("correlation_id", request.correlation_id(), kMaxCorrelationIdBytes));
  ITRACE_TRY(last, to_duration("last", request.last(), kYear));
  ITRACE_TRY(after, to_duration("after", request.after(), kMaxAfter));
  ITRACE_TRY(match, parse_match(request.match(), Matcher::Of::kProcesses));
  for (const std::uint32_t cpu : request.cpus()) {
    if (cpu >= kMaxCpus) return fail(EINVAL, fmt::format("there is no CPU {}", cpu));
  }
  SnapshotRequest wanted{request.reason(),
                         request.correlation_id(),
                         std::move(match),
                         {request.cpus().begin(), request.cpus().end()},
                         last,
                         after};
  ITRACE_CHECK(set_span(request, wanted));
  return wanted;
}

Result<std::optional<Duration>> to_length(const v1::PauseRequest& request) {
  if (!request.has_duration()) return std::nullopt;
  ITRACE_TRY(length, to_duration("the pause", request.duration(), kYear));
  if (length.count() != 0) return length;
  return fail(EINVAL, "the pause has no length", "leave the duration out to pause until resumed");
}

Result<TriggerConfig> to_trigger(const v1::AddTriggerRequest& request) {
  ITRACE_CHECK(check_size("name", request.name(), kMaxNameBytes));
  return parse_trigger(request.name(), {request.settings().begin(), request.settings().end()});
}

Result<> validate(const v1::RemoveTriggerRequest& request) {
  return check_size("name", request.name(), kMaxNameBytes);
}

Result<ListQuery> to_query(const v1::ListBugsRequest& request) {
  ITRACE_TRY(match, parse_match(request.match(), Matcher::Of::kCrashes));
  return ListQuery{.match = std::move(match), .since_ns = to_ns(request.since()), .page_token = {}};
}

Result<ListQuery> to_query(const v1::ListSnapshotsRequest& request) {
  ITRACE_CHECK(check_size("page_token", request.page_token(), kMaxNameBytes));
  ITRACE_TRY(match, parse_match(request.match(), Matcher::Of::kCrashes));
  const std::uint32_t size = request.page_size();
  return ListQuery{.match = std::move(match),
                   .since_ns = to_ns(request.since()),
                   .page_token = request.page_token(),
                   .page_size = size == 0 ? kDefaultPageSize : std::min(size, kMaxPageSize)};
}

}  // namespace itrace::api
