// Triggers, which take the same keys in a file and on a command line.
#include <fmt/core.h>

#include <algorithm>
#include <array>

#include <csignal>
#include "daemon/config/setting.h"
#include "lib/base/text.h"

namespace itrace {
namespace {

constexpr std::size_t kMaxNameLength = 64;
constexpr std::size_t kMaxOffsets = 16;
constexpr std::size_t kMaxSettings = 512;
constexpr std::size_t kMaxValueLength = 4096;

constexpr std::array kScopes{Scope::kProcess, Scope::kCgroup, Scope::kMachine};

// In the order of the enumerators.
template <typename Kinds>
std::vector<std::string> words(const Kinds& kinds) {
  std::vector<std::string> names;
  names.reserve(kinds.size());
  for (const auto kind : kinds) names.emplace_back(name_of(kind));
  return names;
}

}  // namespace

namespace config {
namespace {

Result<std::vector<std::uint64_t>> offsets_value(const Setting& setting) {
  if (setting.values.size() > kMaxOffsets) {
    return fail(EINVAL, "has too many offsets", fmt::format("give at most {}", kMaxOffsets));
  }
  std::vector<std::uint64_t> offsets;
  for (const std::string& value : setting.values) {
    const std::string_view text = trim(value);
    const bool hex = text.starts_with("0x") || text.starts_with("0X");
    const auto offset = parse_number<std::uint64_t>(text.substr(hex ? 2 : 0), hex ? 16 : 10);
    if (!offset) {
      return fail(EINVAL, fmt::format("\"{}\" is not an offset", printable(value)),
                  "write the function's position in the file, like 0x1139");
    }
    if (std::count(offsets.begin(), offsets.end(), *offset) == 0) offsets.push_back(*offset);
  }
  return offsets;
}

// On a command line a list has commas.
std::vector<std::string> items_of(const Setting& setting) {
  std::vector<std::string> items;
  for (const std::string& value : setting.values) {
    for (const std::string_view item : split(value, ',')) items.emplace_back(trim(item));
  }
  return items;
}

Result<std::set<std::size_t>> states_value(const Setting& setting) {
  std::set<std::size_t> states;
  for (const std::string& item : items_of(setting)) {
    ITRACE_TRY(state, choose(item, {kStallStates.begin(), kStallStates.end()}));
    states.insert(state);
  }
  if (states.empty()) return fail(EINVAL, "names no state", R"(write it like ["disk", "lock"])");
  return states;
}

Result<std::set<int>> signals_value(const Setting& setting) {
  std::set<int> signals;
  for (const std::string& item : items_of(setting)) {
    int signal = parse_number<int>(item).value_or(0);
    for (int each = 1; each < NSIG; ++each) {
      const std::string name = signal_name(each);
      if (::strcasecmp(name.c_str(), item.c_str()) == 0 ||
          ::strcasecmp(name.c_str(), ("SIG" + item).c_str()) == 0)
        signal = each;
    }
    if (signal <= 0 || signal >= NSIG)
      return fail(EINVAL, fmt::format("\"{}\" is not a signal", printable(item)),
                  "write it like SIGKILL");
    signals.insert(signal);
  }
  return signals;
}

Result<double> threshold_value(const Setting& setting) {
  const auto limit = limit_value(setting, 0);
  if (limit && limit->percent > 0) return limit->percent;
  return fail(
      EINVAL,
      fmt::format("\"{}\" is not a share of the time", printable(join(setting.values, ","))),
      "write it like 20%");
}

// Whether a key that only some kinds have is among this one's.
bool applies(std::string_view key, TriggerKind kind) {
  if (key == "longer_than") return kind == TriggerKind::kStall || kind == TriggerKind::kPressure;
  if (key == "state") return kind == TriggerKind::kStall;
  if (key == "resource" || key == "threshold") return kind == TriggerKind::kPressure;
  return key != "signals" || kind == TriggerKind::kExit;
}

Result<> apply(const Setting& setting, TriggerConfig& trigger) {
  const std::string& key = setting.key.back();
  if (key == "on")
    return assign(trigger.on, enum_value<TriggerKind>(setting, words(kDetectedKinds)));
  if (key == "enabled") return assign(trigger.enabled, bool_value(setting));
  if (key == "match") return assign(trigger.match, match_value(setting));
  if (key == "scope") return assign(trigger.scope, enum_value<Scope>(setting, words(kScopes)));
  if (key == "rate") return assign(trigger.rate, rate_value(setting));
  if (key == "handled") return assign(trigger.handled, bool_value(setting));
  if (key == "function" || key == "symbol") return assign(trigger.function, text_value(setting));
  if (key == "offset") return assign(trigger.offsets, offsets_value(setting));
  if (key == "after") return assign(trigger.after, duration_value(setting, {}, kMaxAfter));
  if (key == "longer_than")
    return assign(trigger.longer_than,
                  duration_value(setting, std::chrono::milliseconds{100}, std::chrono::hours{24}));
  if (key == "state") return assign(trigger.states, states_value(setting));
  if (key == "resource")
    return assign(trigger.resource,
                  enum_value<std::size_t>(setting, {kResources.begin(), kResources.end()}));
  if (key == "threshold") return assign(trigger.threshold, threshold_value(setting));
  if (key == "signals") return assign(trigger.signals, signals_value(setting));
  if (key == "binary") {
    ITRACE_CHECK(assign(trigger.binary, text_value(setting)));
    if (trigger.binary.empty() || trigger.binary.starts_with('/')) return {};
    return fail(EINVAL, fmt::format("\"{}\" is not an absolute path", printable(trigger.binary)),
                "write it like /usr/bin/nginx");
  }
  if (Matcher::parse({key + "=*"}) && key.find('/') == std::string::npos) {
    const std::string term = printable(key + "=" + join(setting.values, ","));
    return fail(EINVAL, "unknown key",
                setting.file.empty() ? fmt::format("did you mean match={}?", term)
                                     : fmt::format("did you mean match = [\"{}\"]?", term));
  }
  return fail(EINVAL, "unknown key",
              suggest(key, {"on", "enabled", "match", "scope", "rate", "handled", "binary",
                            "function", "symbol", "offset", "after", "longer_than", "state",
                            "resource", "threshold", "signals"}));
}

// The checks that need every key. `said_on` is whether the kind was given.
Result<> complete(TriggerConfig& trigger, bool said_on) {
  const bool names_code = !trigger.function.empty() || !trigger.offsets.empty();
  const bool probes = names_code || !trigger.binary.empty();
  if (!said_on) {
    const auto by_name = choose(trigger.name, words(kDetectedKinds));
    if (!by_name && !probes) {
      std::vector<std::string> kinds = words(kDetectedKinds);
      const std::string last = kinds.back();
      kinds.pop_back();
      return fail(EINVAL, "does not say what fires it",
                  fmt::format("set on to \"{}\" or \"{}\"", join(kinds, "\", \""), last));
    }
    trigger.on = by_name ? static_cast<TriggerKind>(*by_name) : TriggerKind::kFunction;
    // "exit" is a good name for a trigger on that function.
    if (probes && trigger.on > TriggerKind::kRequest) trigger.on = TriggerKind::kFunction;
  }
  if (trigger.handled && trigger.on != TriggerKind::kCrash) {
    return fail(EINVAL, "handled applies to crash triggers only", "remove it");
  }
  if (trigger.on != TriggerKind::kFunction) {
    if (!probes) return {};
    return fail(EINVAL, "binary, function and offset apply to function triggers only",
                "remove them, or set on to \"function\"");
  }
  if (trigger.binary.empty()) {
    return fail(EINVAL, "names no binary", "set binary to the path of the program or library");
  }
  if (!names_code) return fail(EINVAL, "names no function", "set function to its name");
  return {};
}

bool is_trigger_name(const std::string& name) {
  return !name.empty() && name.size() <= kMaxNameLength &&
         std::all_of(name.begin(), name.end(), [](char c) {
           return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') ||
                  c == '-' || c == '_';
         });
}

}  // namespace

Result<TriggerConfig> build_trigger(const std::string& name, const std::vector<Setting>& settings) {
  TriggerConfig trigger;
  trigger.name = name;
  Setting table;  // Where the trigger was last opened.
  table.key = {"trigger " + name};
  bool said_on = false;
  for (const Setting& setting : settings) {
    if (setting.shape == Setting::Shape::kTable && setting.key.size() == 2) {
      table = setting;
      continue;
    }
    if (auto done = apply(setting, trigger); !done) return fail_in(setting.where(), done.error());
    said_on = said_on || setting.key.back() == "on";
  }
  if (!is_trigger_name(name)) {
    return fail(EINVAL, table.where() + ": not a valid name",
                "use 1 to 64 letters, digits, '-' and '_'");
  }
  if (const auto kind = choose(name, words(kDetectedKinds));
      kind && name_of(kDetectedKinds.at(*kind)) != name) {
    return fail(EINVAL,
                fmt::format("{}: is not the trigger \"{}\"", table.where(),
                            name_of(kDetectedKinds.at(*kind))),
                "write its name in lower case, or choose another");
  }
  if (auto done = complete(trigger, said_on); !done) return fail_in(table.where(), done.error());
  for (const Setting& setting : settings) {
    if (setting.shape == Setting::Shape::kTable || applies(setting.key.back(), trigger.on))
      continue;
    return fail(
        EINVAL,
        fmt::format("{}: does not apply to {} triggers", setting.where(), name_of(trigger.on)),
        "remove it, or change on");
  }
  return trigger;
}

}  // namespace config

std::vector<std::string> TriggerConfig::settings() const {
  std::vector<std::string> all;
  const auto add = [&](const std::string& key, std::string value) {
    std::erase(value, ' ');
    if (config::applies(key, on) && !value.empty()) all.push_back(key + "=" + value);
  };
  const auto list = [](const auto& items, const auto& name) {
    std::vector<std::string> names;
    names.reserve(items.size());
    for (const auto& item : items) names.emplace_back(name(item));
    return join(names, ",");
  };
  add("state", list(states, [](std::size_t state) { return kStallStates.at(state); }));
  add("resource", kResources.at(resource));
  add("threshold", fmt::format("{}%", threshold));
  add("longer_than", format_duration(longer_than));
  add("signals", list(signals, signal_name));
  if (after != Duration{}) add("after", format_duration(after));
  return all;
}

std::string Rate::text() const {
  constexpr std::array<std::pair<std::string_view, Duration>, 5> kUnits{{
      {"d", std::chrono::hours{24}},
      {"h", std::chrono::hours{1}},
      {"min", std::chrono::minutes{1}},
      {"s", std::chrono::seconds{1}},
      {"ms", std::chrono::milliseconds{1}},
  }};
  for (const auto& [unit, length] : kUnits) {
    if (period == length) return fmt::format("{}/{}", count, unit);
    if ((period % length).count() == 0) return fmt::format("{}/{}{}", count, period / length, unit);
  }
  return fmt::format("{}/{}ns", count, period.count());
}

Result<TriggerConfig> parse_trigger(const std::string& name,
                                    const std::vector<std::string>& settings) {
  if (settings.size() > kMaxSettings) {
    return fail(EINVAL, "too many settings", fmt::format("give at most {}", kMaxSettings));
  }
  std::vector<config::Setting> parsed;
  for (const std::string& text : settings) {
    const auto equals = text.find('=');
    if (equals == std::string::npos || text.size() > kMaxValueLength ||
        text.find('\0') != std::string::npos) {
      return fail(EINVAL, fmt::format("\"{}\" is not a setting", printable(text.substr(0, 200))),
                  "write KEY=VALUE, like on=crash or match=comm=nginx, in at most 4096 bytes");
    }
    config::Setting setting;
    setting.key = {std::string{trim(std::string_view{text}.substr(0, equals))}};
    setting.values = {text.substr(equals + 1)};
    const auto earlier = std::find_if(parsed.begin(), parsed.end(),
                                      [&](const auto& other) { return other.key == setting.key; });
    if (earlier == parsed.end()) {
      parsed.push_back(std::move(setting));
    } else if (setting.key[0] == "match" || setting.key[0] == "offset" ||
               setting.key[0] == "state" || setting.key[0] == "signals") {
      earlier->values.push_back(setting.values[0]);
    } else {
      return fail(EINVAL, setting.where() + " is given twice", "keep only one of the two");
    }
  }
  return config::build_trigger(name, parsed);
}

}  // namespace itrace
