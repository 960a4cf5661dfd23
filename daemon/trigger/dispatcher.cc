#include "daemon/trigger/dispatcher.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "daemon/privacy/stack_copy.h"
#include "daemon/process/proc.h"
#include "daemon/snapshot/subject_fields.h"
#include "itrace/v1/recorder.pb.h"
#include "lib/base/text.h"

namespace itrace {
namespace {

constexpr std::uint64_t kSecond = 1'000'000'000;
// For how long further reports about a dying process count as the same crash, and how soon a
// handler must pass its signal on for that to be the same one. When in doubt, there are two
// snapshots.
constexpr std::uint64_t kSameFatalCrash = 120 * kSecond;
constexpr std::uint64_t kSameHandledCrash = kSecond;
constexpr std::size_t kMaxSeen = 256;
// Users can make cgroups and programs at will, so each but root has a limit across services too.
constexpr std::uint32_t kServicesPerUser = 10;

std::uint64_t ip_of(const Incident& incident) {
  return ThreadState{incident.registers_abi, bytes_of(incident.registers), {}}.ip();
}

}  // namespace

Dispatcher::Dispatcher(Loop& loop, PerfClock& clock, Tracker& tracker, Pipeline& pipeline,
                       const Abilities& abilities, int probe_program, Hooks hooks)
    : loop_(loop),
      clock_(clock),
      tracker_(tracker),
      pipeline_(pipeline),
      abilities_(abilities),
      probe_program_(probe_program),
      hooks_(std::move(hooks)) {}

void Dispatcher::configure(const std::map<std::string, TriggerConfig>& triggers) {
  std::vector<RulePtr> gone;
  std::erase_if(rules_, [&](const auto& entry) {
    if (entry.second->temporary || triggers.contains(entry.first)) return false;
    gone.push_back(entry.second);
    return true;
  });
  for (const RulePtr& rule : gone) set_probes(*rule, nullptr);
  for (const auto& [name, config] : triggers) {
    if (removed_.contains(name) && !rules_.contains(name)) continue;
    RulePtr& rule = rules_[name];
    if (!rule) rule = std::make_shared<Rule>(loop_);
    if (rule->temporary) continue;
    if (rule->config.binary != config.binary || rule->config.offsets != config.offsets)
      rule->offsets_fit.reset();
    rule->config = config;
  }
  reattach();
}

void Dispatcher::add(TriggerConfig config, std::function<void(Result<>)> done) {
  const std::string name = config.name;
  // The built-in "request" is there but off, and adding it is how to turn it on.
  const auto known = rules_.find(name);
  if (known != rules_.end() && known->second->config.enabled) {
    return done(fail(EEXIST, fmt::format("there is a trigger named {}", name),
                     "remove it first, or choose another name"));
  }
  if (known == rules_.end() && rules_.size() >= kMaxTriggers) {
    return done(
        fail(ENOSPC, fmt::format("there are {} triggers", kMaxTriggers), "remove one first"));
  }
  const RulePtr rule = rules_[name] = std::make_shared<Rule>(loop_);
  rule->config = std::move(config);
  rule->temporary = true;
  attach(rule, [this, name, weak = std::weak_ptr{rule},
                done = std::move(done)](const Result<>& attached) {
    if (!attached && !weak.expired()) rules_.erase(name);
    done(attached);
  });
}

Result<> Dispatcher::remove(const std::string& name) {
  const auto entry = rules_.extract(name);
  if (!entry) {
    return fail(ENOENT, fmt::format("there is no trigger named {}", printable(name)),
                "see `itracectl trigger list`");
  }
  if (!entry.mapped()->temporary) removed_.insert(name);
  set_probes(*entry.mapped(), nullptr);
  return {};
}

bool Dispatcher::watches(TriggerKind kind) const {
  return std::any_of(rules_.begin(), rules_.end(), [&](const auto& entry) {
    return entry.second->config.enabled && entry.second->config.on == kind;
  });
}

bool Dispatcher::wants_handled_signals() const {
  return std::any_of(rules_.begin(), rules_.end(), [](const auto& entry) {
    return entry.second->config.wants_handled_signals();
  });
}

bool Dispatcher::wants_handled_signals(const std::map<std::string, TriggerConfig>& triggers) const {
  const auto added = [](const auto& entry) {
    return entry.second->temporary && entry.second->config.wants_handled_signals();
  };
  const auto configured = [this](const auto& entry) {
    const auto rule = rules_.find(entry.first);
    const bool overridden =
        rule != rules_.end() ? rule->second->temporary : removed_.contains(entry.first);
    return !overridden && entry.second.wants_handled_signals();
  };
  return std::any_of(rules_.begin(), rules_.end(), added) ||
         std::any_of(triggers.begin(), triggers.end(), configured);
}

// Finds the process, and notes what the incident and a last look at /proc say about it.
const Process* Dispatcher::identify(Incident& incident) {
  ProcessSet& processes = tracker_.table().processes();
  if (incident.pid == 0) {
    incident.pid = incident.tid;
    for (const auto& [pid, programs] : processes.by_pid) {
      const auto thread = programs.back().threads.find(incident.tid);
      if (thread == programs.back().threads.end()) continue;
      const std::uint64_t end = thread->second.end_ns;
      if (end == 0 || end + kSecond > incident.time_ns) incident.pid = pid;
    }
  }
  const Process* process = processes.at(incident.pid, incident.time_ns);
  if (process == nullptr) return nullptr;
  state::Identity identity;
  identity.set_pid(incident.pid);
  identity.set_time_ns(incident.time_ns);
  // An old incident's pid may be somebody else's by now.
  const bool is_latest = process == processes.at(incident.pid, UINT64_MAX);
  if (is_latest && incident.kind != TriggerKind::kRequest)
    read_status(process->living_tid(), identity);
  if (incident.uid) identity.set_uid(*incident.uid);
  const SharedText cgroup = tracker_.table().cgroup_path(incident.cgroup_id);
  if (cgroup && (*cgroup != "/" || !process->cgroup)) {
    identity.set_cgroup(*cgroup);
  } else if (is_latest && process->end_ns == 0) {
    read_cgroup(process->living_tid(), identity);
  }
  tracker_.identify(std::move(identity));
  return process;
}

bool Dispatcher::is_repeat(const Incident& incident, const Process* process) {
  const auto seen = std::find_if(seen_.begin(), seen_.end(), [&](const state::SeenCrash& other) {
    return other.pid() == incident.pid && incident.time_ns < other.until_ns() &&
           other.process_start_ns() == (process != nullptr ? process->start_ns : 0);
  });
  if (seen == seen_.end()) return false;
  if (seen->survivable_signal() == 0) return true;
  // A handler passes a fault on by raising it, by returning to the instruction, or by reporting it.
  const std::uint64_t ip = ip_of(incident);
  const bool passed_on = !incident.handled && incident.signal == seen->survivable_signal() &&
                         (incident.signal_code <= 0 || seen->ip() == 0 || seen->ip() == ip);
  if (!passed_on) {
    seen_.erase(seen);
  } else if (!incident.may_survive) {
    seen->clear_survivable_signal();
    seen->set_until_ns(incident.time_ns + kSameFatalCrash);
  }
  return passed_on;
}

bool Dispatcher::admit(Rule& rule, const Incident& incident, const Subject& subject,
                       bool excluded) {
  const Rate& rate = rule.config.rate;
  const std::string service = service_of(subject);
  // Faults that a program survives must not use up the rate of the one that kills it.
  const std::string suffix = incident.may_survive ? "\nsurvivable" : "";
  const std::string key = service + suffix;
  const std::string user =
      subject.uid.value_or(0) != 0 ? fmt::format("\nuser {}{}", *subject.uid, suffix) : "";
  const Rate user_rate{rate.count * kServicesPerUser, rate.period};
  std::string why;
  if (excluded) {
    why = "[privacy] excludes the process";
  } else if (!rule.limiter.has_room(key, rate, incident.time_ns) ||
             (!user.empty() && !rule.limiter.has_room(user, user_rate, incident.time_ns))) {
    why = fmt::format("{} is over the rate of {}", service, rate.text());
  } else if (!pipeline_.has_room_for_trigger(service)) {
    why = "too many snapshots are waiting to be written";
  } else {
    rule.limiter.use(key, rate, incident.time_ns);
    if (!user.empty()) rule.limiter.use(user, user_rate, incident.time_ns);
    ++rule.fired;
    return true;
  }
  ++rule.suppressed;
  if (incident.time_ns >= rule.announced_ns + kSecond) {
    rule.announced_ns = incident.time_ns;
    hooks_.suppressed(fmt::format("trigger {} is suppressed, {} times so far: {}", rule.config.name,
                                  rule.suppressed, why));
  }
  return false;
}

bool Dispatcher::dispatch(Incident incident) {
  if (!watches(incident.kind)) return false;
  const Process* process = identify(incident);
  const bool is_crash = incident.kind == TriggerKind::kCrash || incident.kind == TriggerKind::kOom;
  if (is_crash && is_repeat(incident, process)) return false;
  Subject subject;
  subject.pid = incident.pid;
  subject.tid = incident.tid;
  subject.uid = incident.uid;
  if (process != nullptr) subject = process->subject(incident.tid);
  const Matcher& exclude = tracker_.privacy().exclude;
  const bool excluded =
      process != nullptr ? process->is_excluded(incident.tid, exclude) : !exclude.empty();

  // However many triggers fire, there is one snapshot, with the widest of their scopes.
  const TriggerConfig* chosen = nullptr;
  for (const auto& [name, rule] : rules_) {
    const TriggerConfig& config = rule->config;
    if (!config.enabled || config.on != incident.kind || (incident.handled && !config.handled) ||
        (!incident.trigger.empty() && incident.trigger != name)) {
      continue;
    }
    const auto matches = [&](const Subject& candidate) { return config.match.matches(candidate); };
    if (!(process != nullptr ? process->ever(incident.tid, matches) : matches(subject))) continue;
    if (!admit(*rule, incident, subject, excluded)) continue;
    const auto rank = [](const TriggerConfig& trigger) {
      return std::pair{trigger.scope, !trigger.match.empty()};
    };
    if (chosen == nullptr || rank(config) > rank(*chosen)) chosen = &config;
  }
  if (is_crash && (chosen != nullptr || !incident.may_survive)) {
    if (seen_.size() >= kMaxSeen) seen_.pop_front();
    state::SeenCrash& seen = seen_.emplace_back();
    seen.set_pid(incident.pid);
    seen.set_process_start_ns(process != nullptr ? process->start_ns : 0);
    seen.set_until_ns(incident.time_ns +
                      (incident.may_survive ? kSameHandledCrash : kSameFatalCrash));
    if (incident.may_survive)
      seen.set_survivable_signal(incident.signal != 0 ? incident.signal : -1);
    seen.set_ip(ip_of(incident));
  }
  if (chosen == nullptr) return false;
  state::Job job = make_job(incident, subject, process, *chosen);
  tracker_.inspect({incident.pid});
  pipeline_.trigger(std::move(job), std::move(incident.reporter));
  return true;
}

state::Job Dispatcher::make_job(Incident& incident, const Subject& subject, const Process* process,
                                const TriggerConfig& config) {
  state::Job job = pipeline_.new_job(std::string{name_of(incident.kind)}, incident.time_ns);
  v1::Snapshot& header = *job.mutable_header();
  header.set_service(service_of(subject));
  header.mutable_selection()->set_scope(std::string{name_of(config.scope)});
  if (incident.tid_is_namespaced &&
      (process == nullptr || process->namespace_pid != process->pid)) {
    const std::int32_t tid = find_thread(incident.pid, incident.tid);
    const bool is_own = process != nullptr && process->threads.contains(incident.tid);
    if (tid != 0 || !is_own) incident.tid = tid != 0 ? tid : incident.pid;
  }
  // The sender may have named any number.
  if (incident.tid_is_namespaced && process != nullptr && !process->threads.contains(incident.tid))
    incident.tid = incident.pid;

  v1::Trigger& trigger = *header.mutable_trigger();
  set_subject(subject, trigger);
  trigger.set_name(config.name);
  trigger.set_reason(
      valid_utf8(incident.kind == TriggerKind::kFunction ? config.function : incident.reason));
  trigger.set_pid(incident.pid);
  trigger.set_tid(incident.tid);
  trigger.set_namespace_pid(process != nullptr ? process->namespace_pid : 0);
  trigger.set_signal(incident.signal);
  if (incident.signal != 0) trigger.set_signal_name(signal_name(incident.signal));
  trigger.set_signal_code(incident.signal_code);
  trigger.set_handled(incident.handled);
  if (incident.cpu) trigger.set_cpu(*incident.cpu);
  trigger.set_start_ns(incident.start_ns);
  trigger.set_frozen(incident.frozen);

  job.set_registers_abi(incident.registers_abi);
  job.set_registers(std::move(incident.registers));
  job.set_stack(std::move(incident.stack));
  return job;
}

std::vector<v1::TriggerStatus> Dispatcher::status() const {
  std::vector<v1::TriggerStatus> list;
  for (const auto& [name, rule] : rules_) {
    const TriggerConfig& config = rule->config;
    v1::TriggerStatus& entry = list.emplace_back();
    entry.set_name(name);
    entry.set_on(std::string{name_of(config.on)});
    entry.set_enabled(config.enabled);
    for (const std::string& term : config.match.text()) entry.add_match(valid_utf8(term));
    entry.set_scope(std::string{name_of(config.scope)});
    entry.set_rate(config.rate.text());
    entry.set_handled(config.handled);
    entry.set_binary(valid_utf8(config.binary));
    entry.set_function(valid_utf8(config.function));
    entry.set_temporary(rule->temporary);
    entry.set_fired(rule->fired);
    entry.set_suppressed(rule->suppressed);
    entry.set_problem(valid_utf8(rule->problem));
    const Tracepoints& tracepoints = abilities_.tracepoints;
    const auto& needed =
        config.on == TriggerKind::kOom ? tracepoints.oom_victim : tracepoints.signal_deliver;
    if ((config.on == TriggerKind::kOom || config.handled) && !needed)
      entry.set_problem(needed.error().describe());
  }
  return list;
}

void Dispatcher::save(state::Recorder& saved) const {
  saved.mutable_seen_crashes()->Add(seen_.begin(), seen_.end());
}

void Dispatcher::restore(const state::Recorder& saved) {
  seen_.assign(saved.seen_crashes().begin(), saved.seen_crashes().end());
}

}  // namespace itrace
