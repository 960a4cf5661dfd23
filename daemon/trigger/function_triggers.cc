// The dispatcher's function triggers: keeping their probes attached, and reading their hits.

#include <algorithm>

#include "daemon/trigger/dispatcher.h"
#include "daemon/trigger/notices.h"
#include "lib/base/log.h"

namespace itrace {
namespace {

// A function may be entered millions of times a second. Beyond this many hits that give no
// snapshot, the kernel only counts for a while, and neither copies stacks nor wakes us.
constexpr Rate kMostWaste{50, std::chrono::seconds{1}};
constexpr auto kMuteFor = std::chrono::milliseconds{100};

std::uint64_t hits_of(const Probes& probes) {
  std::uint64_t hits = 0;
  for (const auto& events : probes.by_cpu) {
    for (const PerfEvent& event : events) hits += event.read().count;
  }
  return hits;
}

void set_muted(const Probes& probes, bool muted) {
  for (const auto& events : probes.by_cpu) events.front().discard_output(muted);
}

bool wants_probes(const TriggerConfig& config) {
  return config.on == TriggerKind::kFunction && config.enabled;
}

}  // namespace

void Dispatcher::reattach() {
  for (const auto& [name, rule] : rules_) attach_or_warn(rule);
}

void Dispatcher::follow_binaries() {
  for (const auto& [name, rule] : rules_) {
    if (!wants_probes(rule->config) || rule->errands != 0) continue;
    const bool posted =
        worker_.try_post([this, weak = std::weak_ptr{rule}, path = rule->config.binary] {
          loop_.post([this, weak, version = binary_version(path)] {
            const RulePtr current = weak.lock();
            // A deleted program may still be running, so its probes stay.
            if (current && --current->errands == 0 && version && version != current->tried)
              attach_or_warn(current);
          });
        });
    if (posted) ++rule->errands;
  }
}

void Dispatcher::attach_or_warn(const RulePtr& rule) {
  attach(rule, [name = rule->config.name](const Result<>& attached) {
    if (!attached) log::warn("trigger {} cannot fire: {}", name, attached.error().describe());
  });
}

void Dispatcher::attach(const RulePtr& rule, std::function<void(Result<>)> done) {
  if (!wants_probes(rule->config)) {
    rule->problem.clear();
    set_probes(*rule, nullptr);
    return done({});
  }
  if (!rule->probes) rule->problem = "its probes are being attached";
  const bool posted =
      worker_.try_post([this, weak = std::weak_ptr{rule}, config = rule->config,
                        fit = rule->offsets_fit, done, cgroup_ids = abilities_.cgroup_ids] {
        loop_.post([this, weak, config, done,
                    made = attach_probes(
                        config, fit, {Cpus::read().online, cgroup_ids, probe_program_})]() mutable {
          auto& probes = made.probes;
          const RulePtr current = weak.lock();
          if (current) --current->errands;
          if (current && current->config == config) {
            current->tried = made.version;
            if (!current->offsets_fit) current->offsets_fit = made.version;
            current->problem = probes ? "" : probes.error().describe();
            set_probes(*current, probes ? std::move(*probes) : nullptr);
          }
          done(probes ? Result<>{} : fail(probes.error()));
        });
      });
  if (!posted) return done(fail(EAGAIN, "too many probes are being attached", "try again later"));
  ++rule->errands;
}

void Dispatcher::set_probes(Rule& rule, std::shared_ptr<Probes> probes) {
  if (!rule.probes && !probes) return;
  rule.recount.cancel();
  rule.hits_seen = 0;
  std::swap(rule.probes, probes);
  hooks_.probes_changed();
  (void)worker_.try_post([old = std::move(probes)] {});
}

void Dispatcher::service_probes(bool ignore) {
  for (const auto& [name, rule] : rules_) {
    if (!rule->probes) continue;
    const std::uint64_t seen = rule->hits_seen;
    bool flooded = false;
    for (const std::vector<PerfEvent>& events : rule->probes->by_cpu) {
      Notices notices = read_notices(events, abilities_.tracepoints);
      events.front().set_tail(notices.end);
      if (!notices.incidents.empty()) tracker_.drain();
      for (Incident& incident : notices.incidents) {
        incident.trigger = name;
        ++rule->hits_seen;
        const std::uint64_t time_ns = incident.time_ns;
        if (!ignore && dispatch(std::move(incident))) continue;
        flooded |= !rule->waste.has_room({}, kMostWaste, time_ns);
        rule->waste.use({}, kMostWaste, time_ns);
      }
    }
    if (flooded) set_muted(*rule->probes, true);
    if (rule->hits_seen != seen && !rule->recount.pending()) count_later(*rule);
  }
}

// Hits that found the ring muted or full count as suppressed.
void Dispatcher::count_later(Rule& rule) {
  rule.recount.start(kMuteFor, [&rule] {
    const std::uint64_t hits = hits_of(*rule.probes);
    rule.suppressed += hits - std::min(hits, rule.hits_seen);
    rule.hits_seen = hits;
    set_muted(*rule.probes, false);
  });
}

std::vector<const PerfEvent*> Dispatcher::probe_rings() const {
  std::vector<const PerfEvent*> rings;
  for (const auto& [name, rule] : rules_) {
    if (!rule->probes) continue;
    for (const auto& events : rule->probes->by_cpu) rings.push_back(&events.front());
  }
  return rings;
}

}  // namespace itrace
