// Who is asking, and what they may do.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "daemon/config/config.h"

namespace itrace::v1 {
class Snapshot;
}

namespace itrace::api {

struct Caller {
  std::string identity;  // What limits are counted by: "uid 1000", or a certificate's name.
  std::string name;      // For the log and the manifest: "uid 1000 (pid 42)".
  std::set<Role> roles;
  std::string remedy;  // How this caller could get a role that it lacks.
  // Expires when the caller stops waiting, where the adapter can tell.
  std::optional<std::weak_ptr<void>> presence;
  bool is_root = false;  // Of this machine.
  // The rest is how its adapter's ordinary clients are made.
  std::size_t largest_reply = 4 * kMiB - kKiB;
  // A snapshot that takes longer than this is answered with its id alone.
  std::optional<Duration> patience{};  // NOLINT(readability-redundant-member-init): optional.
  // If that was some time before the service heard of it.
  std::optional<std::chrono::steady_clock::time_point>
      asked{};  // NOLINT(readability-redundant-member-init)
};

struct UnixCredentials {
  uid_t uid = 0;
  pid_t pid = 0;
  std::vector<gid_t> groups;  // The primary group included.
};

inline constexpr const char* kGroupName = "itrace";

std::string_view role_name(Role role);

// Fails unless the caller may have this snapshot's memory.
Result<> check_access(const Caller& caller, const v1::Snapshot& snapshot);

// Null if the machine has no group `itrace`.
std::optional<gid_t> find_itrace_group();

// Root has every role, and the group `itrace` may take and read.
Caller unix_caller(const UnixCredentials& credentials, std::optional<gid_t> itrace_group);

// `names` are a verified certificate's common name and alternative names. It has the roles of all.
Caller remote_caller(const std::vector<std::string>& names, std::string_view address,
                     const std::map<std::string, std::set<Role>>& roles);

}  // namespace itrace::api
