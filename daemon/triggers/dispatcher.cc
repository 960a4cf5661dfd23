#include "daemon/triggers/dispatcher.h"

#include <fmt/core.h>
#include "daemon/snapshot/subject_fields.h"
#include "lib/base/cgroup.h"
#include "lib/base/service.h"

namespace itrace {
namespace {

using Danger = Incident::Danger;

constexpr std::uint64_t kSecond = 1'000'000'000;
// Users can make cgroups and programs at will, so each but root has a limit across services too.
constexpr std::uint32_t kServicesPerUser = 20;
// A program can make up bugs at will, so a service has a limit across them.
constexpr std::uint32_t kBugsPerService = 10;

std::int32_t owner_of(std::int32_t tid, std::uint64_t time_ns, const ProcessSet& processes) {
  std::int32_t owner = tid;
  for (const auto& [pid, programs] : processes.by_pid) {
    const auto thread = programs.back().threads.find(tid);
    if (thread == programs.back().threads.end()) continue;
    const std::uint64_t end = thread->second.end_ns;
    if (end == 0 || end + kSecond > time_ns) owner = pid;
  }
  return owner;
}

bool is_place(const Incident& incident) { return std::holds_alternative<Place>(incident.subject); }

std::string service_name(const Incident& incident, Subject subject) {
  if (is_place(incident)) subject.comm = name_of(incident.kind);
  return service_of(subject).name;
}

// A snapshot is no narrower than its subject.
Scope scope_of(const Incident& incident, const TriggerConfig& config) {
  const auto* place = std::get_if<Place>(&incident.subject);
  if (place == nullptr) return config.scope;
  return std::max(config.scope, place->cgroup.empty() ? Scope::kMachine : Scope::kCgroup);
}

}  // namespace

// Finds the process, and notes what the incident and a last look at /proc say about it.
Dispatcher::Culprit Dispatcher::identify(const Incident& incident) {
  ProcessSet& processes = tracker_.table().processes();
  Subject named;
  if (const auto* place = std::get_if<Place>(&incident.subject)) {
    named.cgroup = place->cgroup;
    if (const auto pod = tracker_.table().pods().find(named.cgroup)) named.pod = *pod;
    return {named};
  }
  std::uint64_t cgroup_id = 0;
  if (const auto* caught = std::get_if<CaughtThread>(&incident.subject)) {
    std::tie(named.pid, named.tid, cgroup_id) =
        std::tie(caught->pid, caught->tid, caught->cgroup_id);
  } else if (const auto* claimed = std::get_if<ClaimedThread>(&incident.subject)) {
    std::tie(named.pid, named.tid, named.uid) =
        std::tie(claimed->pid, claimed->namespace_tid, claimed->uid);
  } else {
    named.tid = std::get<NamedThread>(incident.subject).tid;
    named.pid = owner_of(named.tid, incident.time_ns, processes);
  }
  const Process* process = processes.at(named.pid, incident.time_ns);
  if (process == nullptr) return {named};

  state::Identity identity;
  identity.set_pid(named.pid);
  identity.set_time_ns(incident.time_ns);
  // An old incident's pid may be somebody else's by now.
  const bool is_latest = process == processes.at(named.pid, UINT64_MAX);
  if (named.uid) {
    identity.set_uid(*named.uid);
  } else if (is_latest) {
    proc_.read_status(process->living_tid(), identity);
  }
  const SharedText cgroup = tracker_.table().cgroup_path(cgroup_id);
  if (cgroup && (*cgroup != "/" || !process->cgroup)) {
    identity.set_cgroup(*cgroup);
  } else if (is_latest && process->end_ns == 0) {
    proc_.read_cgroup(process->living_tid(), identity);
  }
  tracker_.journal().identify(std::move(identity));
  tracker_.pod_finder().look_for_unknown();
  return {process->subject(named.tid), process};
}

// A crash like no saved one has allowances that no loop of a known bug uses up. One bug may have
// ever new fingerprints, so those with the same innermost calls get only a part of them.
std::vector<Dispatcher::Allowance> Dispatcher::allowances_of(const Rate& rate,
                                                             const Incident& incident,
                                                             const Culprit& culprit) const {
  const auto times = [&](std::uint32_t factor) { return Rate{rate.count * factor, rate.period}; };
  // Faults that a program survives must not use up the rate of the one that kills it.
  std::string suffix = incident.danger == Danger::kSurvivable ? "\nsurvivable" : "";
  const std::string service = service_name(incident, culprit.subject) + suffix;
  std::vector<Allowance> all;
  if (!culprit.print) {
    all = {{service, rate}};
  } else if (const std::string bug = bugs_.repeated(*culprit.print); !bug.empty()) {
    all = {{service + "\n" + bug, rate}, {service, times(kBugsPerService)}};
  } else {
    suffix += "\nnew";
    all = {{service + "\n" + BugLedger::name_of(*culprit.print), rate},
           {fmt::format("{}\nnew {}", service, culprit.print->innermost), times(2)},
           {service + "\nnew", times(kBugsPerService)}};
  }
  if (const std::uint32_t user = culprit.subject.uid.value_or(0); user != 0)
    all.push_back({fmt::format("\nuser {}{}", user, suffix), times(kServicesPerUser)});
  return all;
}

bool Dispatcher::admit(Rule& rule, const Incident& incident, const Culprit& culprit) {
  const Subject& subject = culprit.subject;
  const Rate& rate = rule.config.rate;
  const std::string service = service_name(incident, subject);
  const std::vector<Allowance> allowances = allowances_of(rate, incident, culprit);
  const auto has_room = [&](const Allowance& each) {
    return rule.limiter.has_room(each.key, each.rate, incident.time_ns);
  };
  std::string why;
  if (!is_place(incident) && privacy_.excludes(culprit.process, subject.tid)) {
    why = "[privacy] excludes the process";
  } else if (!std::ranges::all_of(allowances, has_room)) {
    why = fmt::format("{} is over the rate of {}", service, rate.text());
  } else if (!jobs_.has_room_for_trigger(service,
                                         culprit.print && bugs_.repeated(*culprit.print).empty())) {
    why = "too many snapshots are waiting to be written";
  } else {
    for (const Allowance& each : allowances)
      rule.limiter.use(each.key, each.rate, incident.time_ns);
    ++rule.fired;
    return true;
  }
  ++rule.suppressed;
  if (incident.time_ns >= rule.announced_ns + kSecond) {
    rule.announced_ns = incident.time_ns;
    suppressed(fmt::format("trigger {} is suppressed, {} times so far: {}", rule.config.name,
                           rule.suppressed, why));
  }
  return false;
}

// However many triggers fire, there is one snapshot, with the widest of their scopes.
const TriggerConfig* Dispatcher::choose(const Incident& incident, const Culprit& culprit) {
  const auto rank = [](const TriggerConfig& trigger) {
    return std::pair{trigger.scope, !trigger.match.empty()};
  };
  const TriggerConfig* chosen = nullptr;
  bool is_meant = false;
  for (const auto& [name, rule] : rules_.all()) {
    const TriggerConfig& config = rule->config;
    if (!config.enabled || config.on != incident.kind || (incident.handled && !config.handled) ||
        (!config.signals.empty() && !config.signals.contains(incident.signal)) ||
        (!incident.trigger.empty() && incident.trigger != name))
      continue;
    const auto matches = [&](const Subject& candidate) { return config.match.matches(candidate); };
    const bool meant = culprit.process != nullptr
                           ? culprit.process->ever(culprit.subject.tid, matches)
                           : is_place(incident) || matches(culprit.subject);
    is_meant |= meant;
    if (!meant || !admit(*rule, incident, culprit)) continue;
    if (chosen == nullptr || rank(config) > rank(*chosen)) chosen = &config;
  }
  if (is_meant && culprit.print && !privacy_.excludes(culprit.process, culprit.subject.tid))
    bugs_.count(*culprit.print, chosen != nullptr, wall_clock_ns());
  return chosen;
}

bool Dispatcher::dispatch(Incident incident) {
  if (!rules_.watches(incident.kind)) return false;
  tracker_.drain();
  Culprit culprit = identify(incident);
  const std::int32_t pid = culprit.subject.pid;
  if (incident.danger != Danger::kNone && seen_.is_repeat(incident, pid, culprit.process))
    return false;
  if (incident.kind == TriggerKind::kCrash)
    culprit.print = fingerprint_of(
        {culprit.process, culprit.subject, incident.time_ns, incident.signal,
         incident.registers_abi, bytes_of(incident.registers), bytes_of(incident.stack)},
        rings_);
  const TriggerConfig* chosen = choose(incident, culprit);
  if (incident.danger == Danger::kFatal ||
      (incident.danger == Danger::kSurvivable && chosen != nullptr))
    seen_.note(incident, pid, culprit.process);
  if (chosen == nullptr) return false;
  // The precaution was taken with less knowledge, or not at all.
  Holds holds = incident.precaution ? incident.precaution->claim() : Holds{};
  for (Hold& hold : brake_.stop({scope_of(incident, *chosen), pid, incident.cpu}))
    holds.push_back(std::move(hold));
  Order order = make_order(incident, culprit, *chosen);
  order.holds = std::move(holds);
  if (pid != 0) inspector_.inspect({pid});
  jobs_.trigger(std::move(order), std::move(incident.reporter));
  return true;
}

// The sender may have named any number. One that is no thread of its own stands for the process.
std::int32_t Dispatcher::find_claimed_thread(const Culprit& culprit) const {
  const auto& [subject, process, print] = culprit;
  std::int32_t tid = subject.tid;
  if (process == nullptr || process->namespace_pid != process->pid) {
    const std::int32_t found = proc_.find_thread(subject.pid, tid);
    if (process == nullptr) return found != 0 ? found : subject.pid;
    if (found != 0) tid = found;
  }
  return process->threads.contains(tid) ? tid : subject.pid;
}

// At least those that the snapshot will keep. The table knows the processes that have gone, and the
// kernel those that have been moved.
FindSubjects Dispatcher::subjects_of(const Subject& culprit, Scope scope) const {
  if (scope == Scope::kMachine) return nullptr;
  const std::string cgroup = scope == Scope::kCgroup ? culprit.cgroup : "";
  PidSet known{culprit.pid};
  if (!cgroup.empty()) {
    for (const auto& [pid, programs] : tracker_.table().processes().by_pid) {
      for (const Process& process : programs) {
        if (process.cgroup && is_within(*process.cgroup, cgroup)) known.insert(pid);
      }
    }
  }
  return [&proc = proc_, known = std::move(known), cgroup](PidSet& pids) {
    pids.insert(known.begin(), known.end());
    return cgroup.empty() || proc.read_members(cgroup, pids);
  };
}

Order Dispatcher::make_order(Incident& incident, const Culprit& culprit,
                             const TriggerConfig& config) {
  Order order = jobs_.new_order(incident.kind, incident.time_ns);
  order.set_scope(scope_of(incident, config));
  order.find_subjects = subjects_of(culprit.subject, order.choice.scope);
  order.data.set_awaits_signal(incident.signal_follows);
  order.header().set_service(service_name(incident, culprit.subject));
  order.header().mutable_selection()->set_after_ns(
      static_cast<std::uint64_t>(config.after.count()));

  v1::Trigger& trigger = *order.header().mutable_trigger();
  trigger.MergeFrom(incident.facts);
  set_subject(culprit.subject, trigger);
  trigger.set_name(config.name);
  trigger.set_reason(valid_utf8(incident.reason));
  trigger.set_pid(culprit.subject.pid);
  trigger.set_tid(std::holds_alternative<ClaimedThread>(incident.subject)
                      ? find_claimed_thread(culprit)
                      : culprit.subject.tid);
  trigger.set_namespace_pid(culprit.process != nullptr ? culprit.process->namespace_pid : 0);
  trigger.set_signal(incident.signal);
  if (incident.signal != 0) trigger.set_signal_name(signal_name(incident.signal));
  trigger.set_signal_code(incident.signal_code);
  trigger.set_handled(incident.handled);
  if (incident.exit_status) trigger.set_exit_status(*incident.exit_status);
  if (incident.cpu) trigger.set_cpu(*incident.cpu);
  trigger.set_start_ns(incident.start_ns);
  trigger.set_frozen(incident.frozen);
  if (culprit.print) {
    trigger.add_fingerprints(culprit.print->whole);
    trigger.add_fingerprints(culprit.print->innermost);
  }

  order.data.set_registers_abi(incident.registers_abi);
  order.data.set_registers(std::move(incident.registers));
  order.data.set_stack(std::move(incident.stack));
  return order;
}

}  // namespace itrace
