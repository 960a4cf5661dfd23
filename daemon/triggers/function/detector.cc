#include "daemon/triggers/function/detector.h"

#include <algorithm>
#include "daemon/triggers/function/probes.h"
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

// What there is for one rule.
struct Watch {
  explicit Watch(Loop& loop) : recount(loop) {}

  std::weak_ptr<Rule> rule;
  TriggerConfig config;  // The rule's, when it was last armed.
  std::string problem;
  std::shared_ptr<Probes> probes;
  std::optional<BinaryVersion> tried;        // What the latest attempt to attach found.
  std::optional<BinaryVersion> offsets_fit;  // What the first one found.
  int errands = 0;                           // Tasks that the worker has yet to answer.
  std::uint64_t hits_seen = 0;               // Of these probes: read, or counted as suppressed.
  RateLimiter waste;                         // Of the hits that gave no snapshot.
  Timer recount;
};
using WatchPtr = std::shared_ptr<Watch>;

class FunctionDetector final : public Detector {
 public:
  explicit FunctionDetector(const Surroundings& around) : around_(around) {
    around.sequence.collecting.listen([this] {
      for (const auto& [name, watch] : watches_) read_hits(*watch);
    });
  }

  void arm(const RulePtr& rule, const Done& done) override {
    if (!wants_probes(rule->config)) return done({});
    WatchPtr& watch = watches_[rule->config.name];
    if (!watch) watch = std::make_shared<Watch>(around_.loop);
    if (watch->config.binary != rule->config.binary ||
        watch->config.offsets != rule->config.offsets)
      watch->offsets_fit.reset();
    watch->rule = rule;
    watch->config = rule->config;
    attach(watch, done);
  }

  void prune() override {
    for (auto entry = watches_.begin(); entry != watches_.end();) {
      const RulePtr rule = entry->second->rule.lock();
      if (rule && wants_probes(rule->config)) {
        ++entry;
        continue;
      }
      set_probes(*entry->second, nullptr);
      entry = watches_.erase(entry);
    }
  }

  // Attaches anew where the binary has been replaced or rewritten.
  void tick() override {
    for (const auto& [name, watch] : watches_) {
      if (watch->errands != 0) continue;
      const bool posted =
          worker_.try_post([this, weak = std::weak_ptr{watch}, path = watch->config.binary] {
            around_.loop.post(
                [this, weak, version = binary_version(path)] { on_version(weak.lock(), version); });
          });
      if (posted) ++watch->errands;
    }
  }

  std::string problem(const Rule& rule) const override {
    const auto watch = watches_.find(rule.config.name);
    return watch != watches_.end() ? watch->second->problem : "";
  }

 private:
  // A deleted program may still be running, so its probes stay.
  void on_version(const WatchPtr& watch, const std::optional<BinaryVersion>& version) {
    if (!watch || --watch->errands != 0 || !version || version == watch->tried) return;
    attach(watch, [name = watch->config.name](const Result<>& attached) {
      if (!attached) log::warn("trigger {} cannot fire: {}", name, attached.error().describe());
    });
  }

  void attach(const WatchPtr& watch, const Done& done) {
    if (!watch->probes) watch->problem = "its probes are being attached";
    const bool posted = worker_.try_post([this, weak = std::weak_ptr{watch}, config = watch->config,
                                          fit = watch->offsets_fit, done,
                                          cgroup_ids = around_.abilities.cgroup_ids] {
      around_.loop.post(
          [this, weak, config, done,
           made = attach_probes(
               config, fit, {Cpus::read().online, cgroup_ids, around_.probe_program})]() mutable {
            const Result<> outcome = made.probes ? Result<>{} : fail(made.probes.error());
            if (const WatchPtr current = weak.lock())
              on_attached(*current, config, std::move(made));
            done(outcome);
          });
    });
    if (!posted) return done(fail(EAGAIN, "too many probes are being attached", "try again later"));
    ++watch->errands;
  }

  void on_attached(Watch& watch, const TriggerConfig& config, Attachment made) {
    --watch.errands;
    if (watch.config != config) return;
    watch.tried = made.version;
    if (!watch.offsets_fit) watch.offsets_fit = made.version;
    watch.problem = made.probes ? "" : made.probes.error().describe();
    set_probes(watch, made.probes ? std::move(*made.probes) : nullptr);
  }

  void set_probes(Watch& watch, std::shared_ptr<Probes> probes) {
    if (!watch.probes && !probes) return;
    watch.recount.cancel();
    watch.hits_seen = 0;
    std::swap(watch.probes, probes);
    std::vector<const Poller::Notifiers*> rings;
    for (const auto& [name, each] : watches_) {
      if (!each->probes) continue;
      for (const auto& events : each->probes->by_cpu) rings.push_back(&events);
    }
    around_.poller.watch_also(std::move(rings));
    (void)worker_.try_post([old = std::move(probes)] {});
  }

  void read_hits(Watch& watch) {
    if (!watch.probes) return;
    const std::uint64_t seen = watch.hits_seen;
    bool flooded = false;
    const auto hit = [&](const Notice& notice) {
      Incident incident = notice.incident(TriggerKind::kFunction);
      incident.trigger = watch.config.name;
      incident.reason = watch.config.function;
      ++watch.hits_seen;
      if (around_.intake.offer(std::move(incident))) return;
      flooded |= !watch.waste.has_room({}, kMostWaste, notice.origin.time);
      watch.waste.use({}, kMostWaste, notice.origin.time);
    };
    for (const auto& events : watch.probes->by_cpu)
      events.front().set_tail(read_notices(events, hit).end);
    if (flooded) set_muted(*watch.probes, true);
    if (watch.hits_seen != seen && !watch.recount.pending()) count_later(watch);
  }

  // Hits that found the ring muted or full count as suppressed.
  static void count_later(Watch& watch) {
    watch.recount.start(kMuteFor, [&watch] {
      const std::uint64_t hits = hits_of(*watch.probes);
      if (const RulePtr rule = watch.rule.lock())
        rule->suppressed += hits - std::min(hits, watch.hits_seen);
      watch.hits_seen = hits;
      set_muted(*watch.probes, false);
    });
  }

  const Surroundings& around_;
  std::map<std::string, WatchPtr> watches_;  // By the rule's name.
  Worker worker_{"itraced-probe", 4 * kMaxTriggers};
};

}  // namespace

std::unique_ptr<Detector> make_function_detector(const Surroundings& around) {
  return std::make_unique<FunctionDetector>(around);
}

}  // namespace itrace
