#include "daemon/api/dbus/authority.h"

#include <fmt/core.h>

#include "daemon/api/service/audit.h"

namespace itrace::api {
namespace {

constexpr BusPeer kPolkit{"org.freedesktop.PolicyKit1", "/org/freedesktop/PolicyKit1/Authority",
                          "org.freedesktop.PolicyKit1.Authority"};
constexpr std::size_t kMaxKnownSenders = 1024;
constexpr std::chrono::seconds kTimeout{25};
constexpr std::chrono::minutes kInteractiveTimeout{5};

using Dictionary = std::map<std::string, sdbus::Variant>;
using Details = std::map<std::string, std::string>;

Result<UnixCredentials> read_credentials(sdbus::Message& reply) {
  try {
    Dictionary found;
    reply >> found;
    if (found.contains("UnixUserID")) {
      UnixCredentials credentials;
      credentials.uid = found["UnixUserID"].get<std::uint32_t>();
      if (found.contains("ProcessID")) {
        credentials.pid = static_cast<pid_t>(found["ProcessID"].get<std::uint32_t>());
      }
      if (found.contains("UnixGroupIDs")) {
        credentials.groups = found["UnixGroupIDs"].get<std::vector<std::uint32_t>>();
      }
      return credentials;
    }
  } catch (const sdbus::Error& error) {
    return fail(ENOKEY, error.getMessage());
  }
  return fail(ENOKEY, "the bus does not know the caller's user");
}

// Nothing if polkit allows it, and otherwise why not.
std::optional<std::string> read_objection(const Result<sdbus::Message*>& answer) {
  if (!answer) return "polkit gave no answer (" + answer.error().message + ")";
  try {
    sdbus::Struct<bool, bool, Details> verdict{false, false, Details{}};
    **answer >> verdict;
    if (std::get<0>(verdict)) return std::nullopt;
    return std::get<1>(verdict) ? "polkit requires authentication" : "polkit refused";
  } catch (const sdbus::Error&) {
    return "polkit's answer was malformed";
  }
}

}  // namespace

void BusAuthority::authorize(const Request& request, const Reply<Caller>& reply) {
  if (const auto found = known_.find(request.sender); found != known_.end()) {
    return decide(request, found->second, reply);
  }
  const auto slot = lookups_.take(request.sender);
  if (!slot) return reply(fail(slot.error()));
  auto& waiting = waiting_[request.sender];
  waiting.emplace_back([this, request, reply, slot](const Result<UnixCredentials>& credentials) {
    credentials ? decide(request, *credentials, reply) : reply(fail(credentials.error()));
  });
  if (waiting.size() == 1) look_up(request.sender);
}

void BusAuthority::look_up(const std::string& sender) {
  bus_.call(
      kBusDriver, "GetConnectionCredentials", [&](sdbus::Message& call) { call << sender; },
      kTimeout,
      [this, sender](const Result<sdbus::Message*>& answer) {
        const auto credentials =
            answer ? read_credentials(**answer) : fail(ENOKEY, answer.error().message);
        if (known_.size() >= kMaxKnownSenders) known_.clear();
        if (credentials) known_[sender] = *credentials;
        const auto waiting = waiting_.extract(sender);
        for (const auto& reply : waiting.mapped()) reply(credentials);
      });
}

void BusAuthority::decide(const Request& request, const UnixCredentials& credentials,
                          const Reply<Caller>& reply) {
  Caller caller = unix_caller(credentials, group_);
  caller.name += " as " + request.sender + " on D-Bus";
  if (caller.roles.contains(request.role)) return reply(std::move(caller));
  ask_polkit(request, caller, [caller, action = request.action, reply](Result<Caller> verdict) {
    if (!verdict) audit_failure(caller, action, verdict.error());
    reply(std::move(verdict));
  });
}

void BusAuthority::ask_polkit(const Request& request, Caller caller, const Reply<Caller>& reply) {
  if (!check_rate_.allow(caller.identity)) {
    return reply(fail(EAGAIN,
                      fmt::format("{} is over its limit of {} polkit checks a second",
                                  caller.identity, kPolkitChecksPerSecond),
                      "slow down, or join the group itrace"));
  }
  const auto slot = checks_.take(caller.identity);
  if (!slot) return reply(fail(slot.error()));
  const std::string action = fmt::format("org.itrace.{}", role_name(request.role));
  const auto arguments = [&](sdbus::Message& call) {
    const sdbus::Struct<std::string, Dictionary> subject{
        "system-bus-name", Dictionary{{"name", sdbus::Variant{request.sender}}}};
    call << subject << action << Details{} << std::uint32_t{request.interactive ? 1U : 0U} << "";
  };
  caller.roles.insert(request.role);
  bus_.call(kPolkit, "CheckAuthorization", arguments,
            request.interactive ? kInteractiveTimeout : kTimeout,
            [caller, role = request.role, action, reply, slot](const auto& answer) {
              const auto objection = read_objection(answer);
              if (!objection) return reply(caller);
              reply(fail(EACCES,
                         fmt::format("{} lacks the role {}: {}", caller.identity, role_name(role),
                                     *objection),
                         fmt::format("{}, unless polkit allows {}", caller.remedy, action)));
            });
}

}  // namespace itrace::api
