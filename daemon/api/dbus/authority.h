// Decides what a caller on the bus may do. Callers are known by their unique bus name, which is
// never used twice, and never by pid.
#pragma once

#include "daemon/api/dbus/connection.h"
#include "daemon/api/service/caller.h"
#include "daemon/api/service/limits.h"
#include "daemon/api/service/stream.h"

namespace itrace::api {

// For the bus's thread only. Nothing here waits, so one caller's slow answer holds up no other.
class BusAuthority {
 public:
  struct Request {
    std::string sender;
    std::string action;  // For the log.
    Role role;
    bool interactive;  // polkit may ask for a password.
  };

  // `group` must outlive the authority, and may change.
  BusAuthority(BusConnection& bus, const std::optional<gid_t>& group) : bus_(bus), group_(group) {}

  // Replies with a caller that has the role. Root and the group `itrace` have their usual roles,
  // and for anything else polkit is asked, each time.
  void authorize(const Request& request, const Reply<Caller>& reply);

 private:
  void look_up(const std::string& sender);
  void decide(const Request& request, const UnixCredentials& credentials,
              const Reply<Caller>& reply);
  void ask_polkit(const Request& request, Caller caller, const Reply<Caller>& reply);

  BusConnection& bus_;
  const std::optional<gid_t>& group_;
  std::map<std::string, UnixCredentials> known_;
  std::map<std::string, std::vector<Reply<UnixCredentials>>> waiting_;
  Quota lookups_{"calls that wait to be identified", kCalls};
  Quota checks_{"calls that wait for polkit", kPolkitChecks};
  RateLimiter check_rate_{kPolkitChecksPerSecond, kPolkitCheckBurst};
};

}  // namespace itrace::api
