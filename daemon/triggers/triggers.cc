#include "daemon/triggers/triggers.h"

#include "lib/base/log.h"
#include "lib/base/text.h"

namespace itrace {

Triggers::Triggers(Rules& rules, const Surroundings& around, MakeDetector make)
    : rules_(rules), around_(around) {
  for (const TriggerKind kind : kDetectedKinds) detectors_.push_back(make(kind, around_));
}

Detector& Triggers::detector_of(const Rule& rule) const {
  return *detectors_.at(static_cast<std::size_t>(rule.config.on));
}

Result<> Triggers::start(const std::string& runtime_dir) {
  const auto hand_on = [this](SocketMessage message) {
    const bool crash = message.wire.kind == ITRACE_WIRE_CRASH;
    message.precaution =
        around_.intake.take_precaution(crash ? TriggerKind::kCrash : TriggerKind::kRequest,
                                       crash ? message.wire.pid : message.sender.pid, std::nullopt,
                                       {Payer::Kind::kUser, message.sender.uid});
    around_.loop.post([this, message = std::move(message)] { around_.messages(message); });
  };
  ITRACE_TRY(socket, RequestSocket::open(runtime_dir, hand_on));
  socket_ = std::move(socket);
  for (const auto& detector : detectors_) detector->start();
  return {};
}

void Triggers::prune() {
  for (const auto& detector : detectors_) detector->prune();
}

void Triggers::tick() {
  for (const auto& detector : detectors_) detector->tick();
}

void Triggers::configure(const std::map<std::string, TriggerConfig>& triggers) {
  rules_.configure(triggers);
  prune();
  rearm();
}

void Triggers::rearm() {
  for (const auto& [name, rule] : rules_.all()) {
    detector_of(*rule).arm(rule, [name = name](const Result<>& armed) {
      if (!armed) log::warn("trigger {} cannot fire: {}", name, armed.error().describe());
    });
  }
}

void Triggers::add(TriggerConfig config, const Detector::Done& done) {
  const auto rule = rules_.add(std::move(config));
  if (!rule) return done(fail(rule.error()));
  detector_of(**rule).arm(*rule, [this, name = (*rule)->config.name, weak = std::weak_ptr{*rule},
                                  done](const Result<>& armed) {
    if (!armed && !weak.expired()) std::ignore = remove(name);
    done(armed);
  });
}

Result<> Triggers::remove(const std::string& name) {
  ITRACE_CHECK(rules_.remove(name));
  prune();
  return {};
}

v1::ListTriggersResponse Triggers::list() const {
  v1::ListTriggersResponse list;
  for (const auto& [name, rule] : rules_.all()) {
    const TriggerConfig& config = rule->config;
    v1::TriggerStatus& entry = *list.add_triggers();
    entry.set_name(name);
    entry.set_on(std::string{name_of(config.on)});
    entry.set_enabled(config.enabled);
    for (const std::string& term : config.match.text()) entry.add_match(valid_utf8(term));
    entry.set_scope(std::string{name_of(config.scope)});
    entry.set_rate(config.rate.text());
    entry.set_handled(config.handled);
    for (const std::string& setting : config.settings()) entry.add_settings(setting);
    entry.set_binary(valid_utf8(config.binary));
    entry.set_function(valid_utf8(config.function));
    entry.set_temporary(rule->temporary);
    entry.set_fired(rule->fired);
    entry.set_suppressed(rule->suppressed);
    entry.set_problem(valid_utf8(detector_of(*rule).problem(*rule)));
  }
  return list;
}

void Triggers::describe(v1::Status& status) const {
  *status.mutable_triggers() = list().triggers();
  for (const auto& detector : detectors_) detector->describe(status);
}

}  // namespace itrace
