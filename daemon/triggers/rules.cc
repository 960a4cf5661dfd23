#include "daemon/triggers/rules.h"

#include <fmt/core.h>
#include <algorithm>
#include "lib/base/text.h"

namespace itrace {

void Rules::configure(const std::map<std::string, TriggerConfig>& triggers) {
  std::erase_if(rules_, [&](const auto& entry) {
    return !entry.second->temporary && !triggers.contains(entry.first);
  });
  for (const auto& [name, config] : triggers) {
    if (removed_.contains(name) && !rules_.contains(name)) continue;
    RulePtr& rule = rules_[name];
    if (!rule) rule = std::make_shared<Rule>();
    if (!rule->temporary) rule->config = config;
  }
  note_scopes();
}

Result<RulePtr> Rules::add(TriggerConfig config) {
  // One that is built in may be there but off, and adding it is how to turn it on.
  const auto known = rules_.find(config.name);
  if (known != rules_.end() && known->second->config.enabled) {
    return fail(EEXIST, fmt::format("there is a trigger named {}", config.name),
                "remove it first, or choose another name");
  }
  if (known == rules_.end() && rules_.size() >= kMaxTriggers) {
    return fail(ENOSPC, fmt::format("there are {} triggers", kMaxTriggers), "remove one first");
  }
  RulePtr rule = rules_[config.name] = std::make_shared<Rule>();
  rule->config = std::move(config);
  rule->temporary = true;
  note_scopes();
  return rule;
}

Result<> Rules::remove(const std::string& name) {
  const auto entry = rules_.extract(name);
  if (!entry) {
    return fail(ENOENT, fmt::format("there is no trigger named {}", printable(name)),
                "see `itracectl trigger list`");
  }
  if (!entry.mapped()->temporary) removed_.insert(name);
  note_scopes();
  return {};
}

std::vector<const TriggerConfig*> Rules::of_kind(TriggerKind kind) const {
  std::vector<const TriggerConfig*> configs;
  for (const auto& [name, rule] : rules_) {
    if (rule->config.enabled && rule->config.on == kind) configs.push_back(&rule->config);
  }
  return configs;
}

void Rules::note_scopes() {
  for (const TriggerKind kind : kDetectedKinds) {
    std::optional<Scope> widest;
    for (const TriggerConfig* config : of_kind(kind))
      widest = std::max(widest, std::optional{config->scope});
    scopes_.at(static_cast<std::size_t>(kind)) = widest;
  }
}

bool Rules::wants_handled_signals() const {
  return std::any_of(rules_.begin(), rules_.end(), [](const auto& entry) {
    return entry.second->config.wants_handled_signals();
  });
}

bool Rules::wants_handled_signals(const std::map<std::string, TriggerConfig>& triggers) const {
  const auto added = [](const auto& entry) {
    return entry.second->temporary && entry.second->config.wants_handled_signals();
  };
  const auto configured = [this](const auto& entry) {
    auto rule = rules_.find(entry.first);
    const bool overridden =
        rule != rules_.end() ? rule->second->temporary : removed_.contains(entry.first);
    return !overridden && entry.second.wants_handled_signals();
  };
  return std::any_of(rules_.begin(), rules_.end(), added) ||
         std::any_of(triggers.begin(), triggers.end(), configured);
}

}  // namespace itrace
