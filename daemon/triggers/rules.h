// The triggers that exist, from the configuration and from the API. Loop thread only, but for
// widest_scope().
#pragma once

#include <array>
#include <atomic>
#include <map>
#include <set>
#include "daemon/triggers/rate.h"

namespace itrace {

struct Rule {
  TriggerConfig config;
  bool temporary = false;
  RateLimiter limiter;
  std::uint64_t fired = 0;
  std::uint64_t suppressed = 0;
  std::uint64_t announced_ns = 0;
};
using RulePtr = std::shared_ptr<Rule>;

class Rules {
 public:
  // Triggers that were added or removed through the API stay so.
  void configure(const std::map<std::string, TriggerConfig>& triggers);
  Result<RulePtr> add(TriggerConfig config);
  Result<> remove(const std::string& name);

  const std::map<std::string, RulePtr>& all() const { return rules_; }
  // The enabled ones of a kind.
  std::vector<const TriggerConfig*> of_kind(TriggerKind kind) const;
  // Whether any enabled trigger is of this kind.
  bool watches(TriggerKind kind) const { return widest_scope(kind).has_value(); }
  // Of those triggers.
  std::optional<Scope> widest_scope(TriggerKind kind) const {
    return scopes_.at(static_cast<std::size_t>(kind));
  }
  bool wants_handled_signals() const;
  // The same, as it would be after configure().
  bool wants_handled_signals(const std::map<std::string, TriggerConfig>& triggers) const;

 private:
  void note_scopes();

  std::map<std::string, RulePtr> rules_;
  std::set<std::string> removed_;
  std::array<std::atomic<std::optional<Scope>>, kDetectedKinds.size()> scopes_;
};

}  // namespace itrace
