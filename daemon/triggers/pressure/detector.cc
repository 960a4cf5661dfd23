#include "daemon/triggers/pressure/detector.h"

#include <fmt/core.h>

#include <deque>

#include "daemon/loop/errands.h"
#include "lib/base/text.h"
#include "lib/probe/machine.h"

namespace itrace {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr std::size_t kMostFiles = 1024;
constexpr int kLooksInWindow = 2;

// "some avg10=0.00 avg60=0.00 avg300=0.00 total=1234", in microseconds.
Result<Duration> read_total(const std::string& path) {
  constexpr std::string_view kField = "total=";
  ITRACE_TRY(text, read_file(path));
  const std::string_view line = std::string_view{text}.substr(0, text.find('\n'));
  const std::size_t field = line.find(kField);
  const auto total = field != std::string_view::npos
                         ? parse_number<std::int64_t>(line.substr(field + kField.size()))
                         : std::nullopt;
  if (!total) return fail(EPROTO, path + " has no total");
  return std::chrono::microseconds{*total};
}

// The kernel's own triggers would start a thread for each cgroup, and need write access to it.
class PressureDetector final : public Detector {
 public:
  explicit PressureDetector(const Surroundings& around)
      : around_(around), timer_(around.loop), errands_(around.loop, "itraced-psi", 10s) {}

  void arm(const RulePtr& rule, const Done& done) override {
    if (!rule->config.enabled) return done({});
    if (const Result<> usable = check(rule->config); !usable) return done(usable);
    if (!looking_) timer_.start(0s, [this] { look(); });
    done({});
  }

  std::string problem(const Rule& rule) const override {
    const Result<> usable = check(rule.config);
    return usable ? "" : usable.error().describe();
  }

 private:
  struct Gauge {
    std::string trigger;
    std::string cgroup;
    std::string path;

    auto operator<=>(const Gauge&) const = default;
  };
  struct Reading {
    Clock::time_point time;
    Duration total;
  };
  struct Course {
    std::deque<Reading> readings;
    bool high = false;
  };
  using Readings = std::map<Gauge, Reading>;

  Result<> check(const TriggerConfig& trigger) const {
    if (::access("/proc/pressure", F_OK) != 0)
      return fail(ENOTSUP, "the kernel keeps no pressure information", "boot it with psi=1");
    if (!trigger.match.empty() && !cgroup_root_)
      return fail(ENOTSUP, "only cgroups of the unified hierarchy have pressure",
                  "leave out match");
    return {};
  }

  // With a match, those of the cgroups of the processes that meet it.
  void add_gauges(const TriggerConfig& trigger, std::set<Gauge>& gauges) const {
    const char* resource = kResources.at(trigger.resource);
    if (trigger.match.empty())
      gauges.insert({trigger.name, "", fmt::format("/proc/pressure/{}", resource)});
    if (trigger.match.empty() || !cgroup_root_) return;
    for (const auto& [pid, programs] : around_.tracker.table().processes().by_pid) {
      const Process& process = programs.back();
      if (process.end_ns == 0 && process.cgroup && gauges.size() < kMostFiles &&
          trigger.match.matches(process.subject(pid)))
        gauges.insert({trigger.name, *process.cgroup,
                       fmt::format("{}{}/{}.pressure", *cgroup_root_, *process.cgroup, resource)});
    }
  }

  void look() {
    std::set<Gauge> gauges;
    Duration shortest = Duration::max();
    for (const TriggerConfig* trigger : around_.rules.of_kind(TriggerKind::kPressure)) {
      add_gauges(*trigger, gauges);
      shortest = std::min(shortest, trigger->longer_than);
    }
    if (shortest == Duration::max()) return courses_.clear();
    looking_ = true;
    errands_.run(
        [gauges] {
          Readings readings;
          for (const Gauge& gauge : gauges) {
            if (const auto total = read_total(gauge.path)) readings[gauge] = {Clock::now(), *total};
          }
          return readings;
        },
        [this, shortest](const std::optional<Readings>& readings) {
          looking_ = false;
          if (readings) judge(*readings);
          timer_.start(std::min<Duration>(shortest / kLooksInWindow, 10s), [this] { look(); });
        });
  }

  void judge(const Readings& readings) {
    std::erase_if(courses_, [&](const auto& entry) { return !readings.contains(entry.first); });
    for (const auto& [gauge, now] : readings) {
      const auto rule = around_.rules.all().find(gauge.trigger);
      if (rule == around_.rules.all().end()) continue;
      const TriggerConfig& trigger = rule->second->config;
      Course& course = courses_[gauge];
      auto& past = course.readings;
      // Another trigger may have us look far more often than this one needs.
      if (!past.empty() && now.time - past.back().time < trigger.longer_than / (4 * kLooksInWindow))
        continue;
      past.push_back(now);
      while (past.size() > 1 && now.time - past[1].time >= trigger.longer_than) past.pop_front();
      const Reading then = past.front();
      if (now.time - then.time < trigger.longer_than) continue;
      const double percent =
          std::min(100.0, 100.0 * (now.total - then.total) / (now.time - then.time));
      // It fires as the pressure rises, and not for as long as it lasts.
      const bool was_high = std::exchange(course.high, percent >= trigger.threshold);
      if (course.high && !was_high) fire(trigger, gauge, then.time, percent);
    }
  }

  void fire(const TriggerConfig& trigger, const Gauge& gauge, Clock::time_point since,
            double percent) const {
    Incident incident;
    incident.kind = TriggerKind::kPressure;
    incident.trigger = trigger.name;
    incident.subject = Place{gauge.cgroup};
    incident.time_ns = around_.clock.now();
    incident.start_ns = around_.clock.at(since);
    incident.facts.set_condition(kResources.at(trigger.resource));
    incident.facts.set_pressure_percent(percent);
    around_.intake.report(std::move(incident));
  }

  const Surroundings& around_;
  const std::optional<std::string> cgroup_root_ = perf_cgroup_root();
  Timer timer_;
  bool looking_ = false;
  std::map<Gauge, Course> courses_;
  Errands<Readings> errands_;
};

}  // namespace

std::unique_ptr<Detector> make_pressure_detector(const Surroundings& around) {
  return std::make_unique<PressureDetector>(around);
}

}  // namespace itrace
