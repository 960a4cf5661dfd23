// [notify.NAME] and [upload]. No error quotes a URL, which may be a password.
#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>

#include "daemon/config/setting.h"
#include "lib/base/text.h"
#include "lib/bucket/address.h"

namespace itrace::config {
namespace {

constexpr std::size_t kLongestName = 64;

std::set<TriggerKind> kinds_up_to(TriggerKind last) {
  std::set<TriggerKind> kinds;
  for (int kind = 0; kind <= static_cast<int>(last); ++kind)
    kinds.insert(static_cast<TriggerKind>(kind));
  return kinds;
}

Result<std::set<TriggerKind>> kinds_value(const Setting& setting) {
  std::vector<std::string> names;
  for (const TriggerKind kind : kinds_up_to(TriggerKind::kReconfigure))
    names.emplace_back(name_of(kind));
  if (setting.values.empty())
    return fail(EINVAL, "names no kind of snapshot", "use some of: " + join(names, ", "));
  std::set<TriggerKind> kinds;
  for (const std::string& word : setting.values) {
    ITRACE_TRY(index, choose(word, names));
    kinds.insert(static_cast<TriggerKind>(index));
  }
  return kinds;
}

constexpr const char* kHowToCommand =
    R"(write the program's whole path and each argument apart, like ["/usr/local/bin/page", "--urgent"])";

Result<std::vector<std::string>> command_value(const Setting& setting) {
  if (setting.shape == Setting::Shape::kTable ||
      (!setting.values.empty() && !setting.values.front().starts_with('/')))
    return fail(EINVAL, "names no program", kHowToCommand);
  return setting.values;
}

Result<> check_file(const Setting& setting) {
  const std::string& key = setting.key.back();
  const bool is_program = key == "exec" || key == "filter";
  if (setting.values.empty() || (!is_program && key != "ca" && key != "credentials")) return {};
  ITRACE_TRY(path, is_program ? Result<std::string>{setting.values.front()} : path_value(setting));
  struct stat status {};
  // Whoever only checks the configuration may be unable to look.
  if (path.empty() || (::stat(path.c_str(), &status) != 0 && errno == EACCES)) return {};
  if (!S_ISREG(status.st_mode))
    return is_program ? fail(ENOENT, "names no program", kHowToCommand)
                      : fail(ENOENT, "names no file", "give the path of one");
  if (is_program && (status.st_mode & (S_IXUSR | S_IXGRP | S_IXOTH)) == 0)
    return fail(EINVAL, printable(path) + " is not executable", "run chmod a+rx on it");
  return {};
}

Result<std::string> url_value(const Setting& setting) {
  ITRACE_TRY(url, text_value(setting));
  if (!url.empty()) ITRACE_CHECK(check_http_url(url));
  return std::move(url);
}

Result<> set(NotifyConfig& notify, const Setting& setting) {
  const std::string& key = setting.key.back();
  if (key == "match") return assign(notify.interest.match, match_value(setting));
  if (key == "on") return assign(notify.interest.on, kinds_value(setting));
  if (key == "new_signatures_only") return assign(notify.new_signatures_only, bool_value(setting));
  if (key == "exec") return assign(notify.exec, command_value(setting));
  if (key == "url") return assign(notify.url, url_value(setting));
  if (key == "filter") return assign(notify.filter, command_value(setting));
  if (key == "ca") return assign(notify.ca, path_value(setting));
  return fail(EINVAL, "unknown key",
              suggest(key, {"match", "on", "new_signatures_only", "exec", "url", "filter", "ca"}));
}

Result<> set(UploadConfig& upload, const Setting& setting) {
  const std::string& key = setting.key[1];
  if (key == "match") return assign(upload.interest.match, match_value(setting));
  if (key == "on") return assign(upload.interest.on, kinds_value(setting));
  if (key == "url") return assign(upload.url, text_value(setting));
  if (key == "endpoint") return assign(upload.endpoint, url_value(setting));
  if (key == "region") return assign(upload.region, text_value(setting));
  if (key == "credentials") return assign(upload.credentials, path_value(setting));
  if (key == "ca") return assign(upload.ca, path_value(setting));
  if (key == "redact") return assign(upload.redact, bool_value(setting));
  return fail(
      EINVAL, "unknown key",
      suggest(key, {"url", "endpoint", "region", "credentials", "ca", "match", "on", "redact"}));
}

Result<> apply(const Setting& setting, CourierConfig& config) {
  const std::vector<std::string>& path = setting.key;
  const std::size_t depth = path[0] == "upload" ? 2 : 3;
  if (path.size() > depth)
    return fail(EINVAL, "is nested too deeply", "use [upload] or [notify.NAME]");
  if (path[0] == "upload") return set(config.upload, setting);
  const auto is_plain = [](unsigned char each) {
    return std::isalnum(each) != 0 || each == '-' || each == '_';
  };
  if ((path.size() == 2 && setting.shape != Setting::Shape::kTable) || path[1].empty() ||
      path[1].size() > kLongestName || !std::ranges::all_of(path[1], is_plain))
    return fail(EINVAL, "a receiver is a table with a name of letters, digits, '-' and '_'",
                "write [notify.NAME], like [notify.chat], with its keys below");
  const auto [receiver, added] = config.notify.try_emplace(path[1]);
  if (added) receiver->second.interest.on = kinds_up_to(kDetectedKinds.back());
  if (config.notify.size() > kMaxReceivers)
    return fail(EINVAL, "too many receivers", fmt::format("keep at most {}", kMaxReceivers));
  return path.size() == 2 ? Result<>{} : set(receiver->second, setting);
}

Result<> check(const NotifyConfig& notify) {
  if (notify.exec.empty() == notify.url.empty())
    return fail(EINVAL, "a receiver is a program or a URL", "set one of exec and url");
  if (notify.url.empty() && (!notify.filter.empty() || !notify.ca.empty()))
    return fail(EINVAL, "filter and ca are for a url", "remove them");
  return {};
}

Result<> check(const UploadConfig& upload) {
  if (upload.url.empty()) return {};
  ITRACE_CHECK(BucketAddress::parse(upload.url, upload.endpoint, upload.region));
  if (upload.credentials.empty())
    return fail(EINVAL, "it has no credentials",
                "set credentials to a file in the format of ~/.aws/credentials");
  return {};
}

}  // namespace

Result<CourierConfig> build_courier(const std::vector<Setting>& settings) {
  CourierConfig config;
  config.upload.interest.on = kinds_up_to(TriggerKind::kManual);
  for (const Setting& setting : settings) {
    if (const auto applied = apply(setting, config); !applied)
      return fail_in(setting.where(), applied.error());
  }
  const bool has_url = std::ranges::any_of(settings, [](const Setting& each) {
    return each.key == std::vector<std::string>{"upload", "url"};
  });
  for (const Setting& setting : settings) {
    Result<> valid;
    if (setting.key[0] == "notify") {
      valid = check(config.notify.at(setting.key[1]));
    } else if (!has_url) {
      valid = fail(EINVAL, "[upload] has no url", R"(set url = "s3://BUCKET/PREFIX")");
    } else if (setting.key[1] == "url") {
      valid = check(config.upload);
    }
    if (!valid) return fail_in(setting.where(), valid.error());
  }
  // Only the last of a key's values counts.
  std::set<std::vector<std::string>> seen;
  for (auto setting = settings.rbegin(); setting != settings.rend(); ++setting) {
    if (const auto there = check_file(*setting); seen.insert(setting->key).second && !there)
      config.files = fail_in(setting->where(), there.error());
  }
  return config;
}

}  // namespace itrace::config
