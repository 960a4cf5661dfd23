#include "lib/bucket/account.h"

#include <fmt/core.h>
#include <ini.h>

#include <cstdlib>
#include <map>

#include "lib/base/fd.h"
#include "lib/base/text.h"
#include "lib/base/units.h"

namespace itrace {
namespace {

using Profile = std::map<std::string, std::string>;
using Profiles = std::map<std::string, Profile>;

Result<Profiles> parse_profiles(const std::string& text) {
  // A session token is far longer than the usual line. A setting of one service is indented below
  // that service's name, and is passed over as a part of its value.
  ::ini_use_stack = false;
  ::ini_max_line = ::ini_initial_alloc = static_cast<int>(64 * kKiB);
  Profiles profiles;
  const int line = ::ini_parse_string(
      text.c_str(),
      [](void* all, const char* section, const char* key, const char* value) {
        (*static_cast<Profiles*>(all))[section].try_emplace(key, value);
        return 1;
      },
      &profiles);
  if (line != 0)
    return fail(EINVAL, fmt::format("line {} is not in AWS's format", line),
                "write [PROFILE], or key = value");
  return profiles;
}

std::string variable(const char* name) {
  const char* value = ::secure_getenv(name);
  return value != nullptr ? value : "";
}

std::string first_of(std::initializer_list<std::string> values) {
  for (const std::string& value : values) {
    if (!value.empty()) return value;
  }
  return {};
}

Result<Profile> read_profile(const char* path_variable, const char* usual_name,
                             const std::string& section) {
  const std::string path =
      first_of({variable(path_variable), variable("HOME") + "/.aws/" + usual_name});
  const auto text = read_file(path);
  if (!text) return text.error().code == ENOENT ? Result<Profile>{} : fail(text.error());
  auto profiles = parse_profiles(*text);
  if (!profiles) return fail_in(path, profiles.error());
  return (*profiles)[section];
}

Result<Account> account_of(Profile profile, const char* remedy) {
  Account account;
  account.key_id = profile["aws_access_key_id"];
  account.secret = profile["aws_secret_access_key"];
  account.session_token = profile["aws_session_token"];
  if (account.key_id.empty() || account.secret.empty())
    return fail(EACCES, "there are no credentials for the object store", remedy);
  return account;
}

}  // namespace

Result<Account> Account::parse(const std::string& text) {
  ITRACE_TRY(profiles, parse_profiles(text));
  return account_of(profiles.size() == 1 ? profiles.begin()->second : profiles["default"],
                    "write aws_access_key_id and aws_secret_access_key under [default]");
}

Result<Account> Account::of_user() {
  const std::string name =
      first_of({variable("AWS_PROFILE"), variable("AWS_DEFAULT_PROFILE"), "default"});
  ITRACE_TRY(profile, read_profile("AWS_SHARED_CREDENTIALS_FILE", "credentials", name));
  ITRACE_TRY(settings, read_profile("AWS_CONFIG_FILE", "config",
                                    name == "default" ? name : "profile " + name));
  profile.merge(settings);
  const Profile environment{{"aws_access_key_id", variable("AWS_ACCESS_KEY_ID")},
                            {"aws_secret_access_key", variable("AWS_SECRET_ACCESS_KEY")},
                            {"aws_session_token", variable("AWS_SESSION_TOKEN")}};
  ITRACE_TRY(
      account,
      account_of(variable("AWS_ACCESS_KEY_ID").empty() ? profile : environment,
                 "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE; for a role, "
                 "`aws configure export-credentials --format env` prints them"));
  account.region =
      first_of({variable("AWS_REGION"), variable("AWS_DEFAULT_REGION"), profile["region"]});
  account.endpoint = first_of(
      {variable("AWS_ENDPOINT_URL_S3"), variable("AWS_ENDPOINT_URL"), profile["endpoint_url"]});
  if (const std::string bundle = first_of({variable("AWS_CA_BUNDLE"), profile["ca_bundle"]});
      !bundle.empty()) {
    ITRACE_TRY(authorities, read_file(bundle, 4 * kMiB));
    account.authorities = std::move(authorities);
  }
  return std::move(account);
}

}  // namespace itrace
