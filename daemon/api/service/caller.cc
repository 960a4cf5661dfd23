#include "daemon/api/service/caller.h"

#include <fmt/core.h>
#include <grp.h>

#include <algorithm>

#include "itrace/v1/snapshot.pb.h"
#include "lib/base/text.h"

namespace itrace::api {

std::string_view role_name(Role role) {
  if (role == Role::kTake) return "take";
  return role == Role::kRead ? "read" : "administer";
}

Result<> check_access(const Caller& caller, const v1::Snapshot& snapshot) {
  if (!snapshot.root_only() || caller.is_root) return {};
  return fail(EACCES,
              fmt::format("snapshot {} holds memory that the kernel would dump for root alone",
                          snapshot.id()),
              "read it as root on its machine");
}

std::optional<gid_t> find_itrace_group() {
  for (std::size_t size = 4 * kKiB; size <= 16 * kMiB; size *= 4) {
    std::vector<char> buffer(size);
    group entry{};
    group* found = nullptr;
    if (::getgrnam_r(kGroupName, &entry, buffer.data(), size, &found) == ERANGE) continue;
    if (found != nullptr) return entry.gr_gid;
    break;
  }
  return std::nullopt;
}

Caller unix_caller(const UnixCredentials& credentials, std::optional<gid_t> itrace_group) {
  Caller caller;
  caller.identity = fmt::format("uid {}", credentials.uid);
  caller.name = fmt::format("{} (pid {})", caller.identity, credentials.pid);
  const auto& groups = credentials.groups;
  if (credentials.uid == 0) {
    caller.is_root = true;
    caller.roles = {Role::kTake, Role::kRead, Role::kAdminister};
  } else if (std::find(groups.begin(), groups.end(), itrace_group) != groups.end()) {
    caller.roles = {Role::kTake, Role::kRead};
    caller.remedy = "only root may do that";
  } else {
    caller.remedy = "run as root, or join the group itrace to take and read snapshots";
  }
  return caller;
}

Caller remote_caller(const std::vector<std::string>& names, std::string_view address,
                     const std::map<std::string, std::set<Role>>& roles) {
  Caller caller;
  std::string known_as;
  for (const std::string& name : names) {
    const auto found = roles.find(name);
    if (found == roles.end()) continue;
    if (known_as.empty()) known_as = name;
    caller.roles.insert(found->second.begin(), found->second.end());
  }
  if (known_as.empty() && !names.empty()) known_as = names.front();
  caller.identity = fmt::format("\"{}\"", printable(known_as));
  caller.name = fmt::format("{} at {}", caller.identity, address);
  caller.remedy =
      names.empty()
          ? "use a certificate that has a common name or an alternative name"
          : fmt::format("give {} its roles under [remote.roles] in the daemon's configuration",
                        caller.identity);
  return caller;
}

}  // namespace itrace::api
