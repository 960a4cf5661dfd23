#include "daemon/config/config.h"

#include <fmt/core.h>
#include <strings.h>

#include <algorithm>
#include <array>
#include <functional>

#include "daemon/config/setting.h"
#include "lib/base/folder.h"
#include "lib/base/text.h"

namespace itrace {
namespace config {
namespace {

constexpr std::size_t kMaxDropIns = 1000;
constexpr std::uint64_t kLeastLimit = 64 * kKiB;

struct Key {
  std::string_view table;
  std::string_view name;
  Result<> (*set)(Config& config, const Setting& setting);
};

Result<std::optional<Limit>> keep_free_value(const Setting& setting) {
  if (enum_value<int>(setting, {"auto"})) return std::nullopt;
  ITRACE_TRY(limit, limit_value(setting, 0));
  return limit;
}

// A wrong guess at the unit would delete the store.
Result<Duration> age_value(const Setting& setting) {
  ITRACE_TRY(text, text_value(setting));
  if (text.ends_with('m') && text.find_first_not_of("0123456789. ") == text.size() - 1) {
    return fail(EINVAL, fmt::format("\"{}\" could mean months or minutes", text),
                "write it like 30d or 1min");
  }
  return parse_duration(text);
}

Result<std::vector<std::string>> bundles_value(const Setting& setting) {
  const auto is_pattern = [](const std::string& path) {
    return path.starts_with('/') && std::ranges::count(path, '*') == 1;
  };
  if (setting.shape != Setting::Shape::kTable && std::ranges::all_of(setting.values, is_pattern))
    return setting.values;
  return fail(EINVAL, "takes whole paths with one * for a container's id",
              R"(write it like ["/run/runtime/*/config.json"])");
}

// `value` is an expression in the setting `s`.
#define ITRACE_KEY(table, name, field, value)                                       \
  Key {                                                                             \
    table, name, [](Config& c, const Setting& s) { return assign(c.field, value); } \
  }

constexpr std::array kKeys{
    ITRACE_KEY("", "memory_limit", memory_limit, limit_value(s, kLeastLimit)),
    ITRACE_KEY("", "log_level", log_level,
               enum_value<log::Level>(s, {"debug", "info", "warning", "error"})),

    ITRACE_KEY("privacy", "exclude", privacy.exclude, match_value(s)),
    ITRACE_KEY("privacy", "dump_anyway", privacy.dump_anyway, match_value(s)),
    ITRACE_KEY("store", "max_size", store.max_size, limit_value(s, kLeastLimit)),
    ITRACE_KEY("store", "keep_free", store.keep_free, keep_free_value(s)),
    ITRACE_KEY("store", "max_age", store.max_age, age_value(s)),
    ITRACE_KEY("code", "max_file_size", code.max_file_size, size_value(s, 0, UINT64_MAX)),
    ITRACE_KEY("code", "max_per_user", code.max_per_user, limit_value(s, 0)),
    ITRACE_KEY("code", "max_total", code.max_total, limit_value(s, 0)),
    ITRACE_KEY("history", "enabled", history.enabled, bool_value(s)),
    ITRACE_KEY("history", "max_age", history.max_age,
               duration_value(s, std::chrono::minutes{1}, std::chrono::hours{30 * 24})),
    ITRACE_KEY("history", "frequency", history.frequency, count_value(s, 1, 1000)),
    ITRACE_KEY("kubernetes", "bundles", bundles, bundles_value(s)),
    ITRACE_KEY("remote", "listen", remote.listen, address_value(s)),
    ITRACE_KEY("remote", "certificate", remote.certificate, path_value(s)),
    ITRACE_KEY("remote", "key", remote.key, path_value(s)),
    ITRACE_KEY("remote", "client_ca", remote.client_ca, path_value(s)),
    ITRACE_KEY("dbus", "enabled", dbus, bool_value(s)),
    ITRACE_KEY("metrics", "listen", metrics_listen, address_value(s)),
};

#undef ITRACE_KEY

Result<> set_source(SourceConfig& source, const Setting& setting) {
  const std::string& key = setting.key.back();
  if (key == "enabled") return assign(source.enabled, enabled_value(setting));
  if (key == "cpus") return assign(source.cpus, cpus_value(setting));
  if (key == "buffer_per_cpu") return assign(source.buffer_per_cpu, ring_size_value(setting));
  return source.set(setting);
}

struct KnownKey {
  std::string table;
  std::string name;
  std::function<Result<>(Config&, const Setting&)> set;
};

std::vector<KnownKey> known_keys(const SourceConfigs& sources) {
  std::vector<KnownKey> keys;
  for (const auto& source : sources) {
    std::vector<std::string> names = source->own_keys();
    names.insert(names.begin(), {"enabled", "cpus", "buffer_per_cpu"});
    for (const std::string& name : names) {
      keys.push_back({source->name, name, [source](Config& /*config*/, const Setting& setting) {
                        return set_source(*source, setting);
                      }});
    }
  }
  for (const Key& key : kKeys)
    keys.push_back({std::string{key.table}, std::string{key.name}, key.set});
  return keys;
}

std::vector<std::string> table_names(const std::vector<KnownKey>& keys) {
  std::vector<std::string> names{"trigger", "notify", "upload"};
  for (const KnownKey& key : keys) {
    if (!key.table.empty() && key.table != names.back()) names.push_back(key.table);
  }
  return names;
}

Failure unknown_key(const std::vector<KnownKey>& keys, const std::string& table,
                    const Setting& setting) {
  const std::string& name = setting.key.back();
  if (table.empty() && setting.shape == Setting::Shape::kTable) {
    return fail(EINVAL, "unknown table", suggest(name, table_names(keys)));
  }
  std::vector<std::string> here;
  std::vector<std::string> homes;
  for (const KnownKey& key : keys) {
    if (key.table == table) here.emplace_back(key.name);
    if (key.name != name) continue;
    homes.push_back(key.table.empty() ? "above the first table"
                                      : fmt::format("under [{}]", key.table));
  }
  if (table == "remote") here.emplace_back("roles");
  return fail(EINVAL, "unknown key",
              homes.empty() ? suggest(name, here) : "it belongs " + join(homes, " or "));
}

// Gathers the settings of every file, and then checks them as a whole.
class Builder {
 public:
  explicit Builder(SourceConfigs sources) : keys_(known_keys(sources)) {
    config_.sources = std::move(sources);
  }

  Result<> read(const std::string& path) {
    ITRACE_TRY(settings, read_toml(path));
    for (const Setting& setting : settings) {
      if (auto done = apply(setting); !done) return fail_in(setting.where(), done.error());
    }
    return {};
  }

  Result<Config> finish() {
    const bool request_configured = triggers_.contains("request");
    for (const char* built_in : {"crash", "oom", "request"}) triggers_.try_emplace(built_in);
    std::vector<Setting>& stall = triggers_["stall"];
    const auto on = std::find_if(stall.rbegin(), stall.rend(),
                                 [](const Setting& setting) { return setting.key.back() == "on"; });
    const bool is_other_kind =
        on != stall.rend() ? !enum_value<int>(*on, {"stall"})
                           : std::any_of(stall.begin(), stall.end(), [](const Setting& setting) {
                               return setting.key.back() == "binary";
                             });
    if (!is_other_kind) {
      stall.insert(stall.begin(), {{{"longer_than"}, Setting::Shape::kValue, {"30s"}, {}},
                                   {{"state"}, Setting::Shape::kValue, {"disk"}, {}}});
    }
    for (const auto& [name, settings] : triggers_) {
      ITRACE_TRY(trigger, build_trigger(name, settings));
      config_.triggers[name] = std::move(trigger);
    }
    if (!request_configured) config_.triggers["request"].enabled = false;
    if (config_.triggers.size() > kMaxTriggers) {
      return fail(EINVAL, last_trigger_ + ": too many triggers",
                  fmt::format("keep at most {}, the four built in included", kMaxTriggers));
    }
    ITRACE_CHECK(assign(config_.courier, build_courier(courier_)));
    const RemoteConfig& remote = config_.remote;
    if (!remote.listen.empty() &&
        (remote.certificate.empty() || remote.key.empty() || remote.client_ca.empty())) {
      return fail(EINVAL, listen_ + ": remote clients are served over mutual TLS only",
                  "also set certificate, key and client_ca");
    }
    return config_;
  }

 private:
  Result<> apply(const Setting& setting) {
    const std::vector<std::string>& path = setting.key;
    const bool table = setting.shape == Setting::Shape::kTable;
    const auto tables = table_names(keys_);
    if (path.size() == 1 && std::count(tables.begin(), tables.end(), path[0]) != 0) {
      if (table) return {};
      return fail(EINVAL, "is a table", fmt::format("write [{}], with its keys below", path[0]));
    }
    if (path[0] == "trigger") return add_to_trigger(setting);
    if (path[0] == "notify" || path[0] == "upload") {
      courier_.push_back(setting);
      return {};
    }
    if (path[0] == "remote" && path[1] == "roles") return table ? Result<>{} : set_roles(setting);
    const std::string parent = join({path.begin(), path.end() - 1}, ".");
    if (parent == "remote" && path[1] == "listen") listen_ = setting.where();
    for (const KnownKey& key : keys_) {
      if (key.table == parent && key.name == path.back()) return key.set(config_, setting);
    }
    return unknown_key(keys_, parent, setting);
  }

  Result<> add_to_trigger(const Setting& setting) {
    if (setting.key.size() == 2 && setting.shape != Setting::Shape::kTable) {
      return fail(EINVAL, "a trigger is a table with a name",
                  "write [trigger.NAME], like [trigger.crash], with its keys below");
    }
    if (setting.key.size() > 3) return fail(EINVAL, "is nested too deeply", "use [trigger.NAME]");
    for (const auto& [name, settings] : triggers_) {
      if (name != setting.key[1] && ::strcasecmp(name.c_str(), setting.key[1].c_str()) == 0) {
        return fail(EINVAL, "differs from another trigger's name only in case",
                    fmt::format("write [trigger.{}], or choose another name", printable(name)));
      }
    }
    if (!triggers_.contains(setting.key[1])) last_trigger_ = setting.where();
    triggers_[setting.key[1]].push_back(setting);
    return {};
  }

  Result<> set_roles(const Setting& setting) {
    if (setting.key.size() == 2) {
      return fail(EINVAL, "is a table",
                  "write [remote.roles], and below it \"NAME\" = [\"take\", \"read\"]");
    }
    std::set<Role> roles;
    for (const std::string& word : setting.values) {
      ITRACE_TRY(index, choose(word, {"take", "read", "administer"}));
      roles.insert(static_cast<Role>(index));
    }
    // TOML reads a host name without quotes as nested tables.
    config_.remote.roles[join({setting.key.begin() + 2, setting.key.end()}, ".")] = roles;
    return {};
  }

  std::vector<KnownKey> keys_;
  Config config_;
  std::map<std::string, std::vector<Setting>> triggers_;
  std::vector<Setting> courier_;
  // Places, for the errors that only the whole shows.
  std::string last_trigger_;
  std::string listen_;
};

Result<std::vector<std::string>> drop_ins(const std::string& path) {
  const std::string folder = path.substr(0, path.rfind('/') + 1) + "conf.d";
  std::vector<std::string> paths;
  const auto dir = open_file(folder, O_RDONLY | O_DIRECTORY);
  if (!dir && dir.error().code == ENOENT) return paths;
  if (!dir) return fail(dir.error());
  const auto names = list_folder(dir->get(), kMaxDropIns);
  if (!names) return fail_in(printable(folder), names.error());
  for (const std::string& name : *names) {
    if (name.ends_with(".toml") && !name.starts_with('.')) paths.push_back(folder + "/" + name);
  }
  return paths;
}

}  // namespace
}  // namespace config

const SourceConfig& Config::source(std::string_view name) const {
  const auto found = std::find_if(sources.begin(), sources.end(),
                                  [&](const auto& each) { return each->name == name; });
  return *sources.at(static_cast<std::size_t>(found - sources.begin()));
}

bool Config::wants_handled_signals() const {
  return std::any_of(triggers.begin(), triggers.end(),
                     [](const auto& entry) { return entry.second.wants_handled_signals(); });
}

Result<Config> load_config(const std::optional<std::string>& path, SourceConfigs sources) {
  const std::string main = path.value_or(kDefaultConfigPath);
  config::Builder builder{std::move(sources)};
  auto read = builder.read(main);
  if (!read && read.error().code == ENOENT && path) {
    read.error().remedy = "check the path given to --config";
  }
  if (!read && (path || read.error().code != ENOENT)) return fail(read.error());
  ITRACE_TRY(paths, config::drop_ins(main));
  for (const std::string& drop_in : paths) ITRACE_CHECK(builder.read(drop_in));
  return builder.finish();
}

}  // namespace itrace
