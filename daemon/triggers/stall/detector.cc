#include "daemon/triggers/stall/detector.h"

#include <algorithm>

#include "daemon/loop/errands.h"

namespace itrace {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr std::size_t kMostReports = 65536;
// So many looks in the shortest time that any trigger waits for.
constexpr int kLooks = 5;
// Looking takes no more than this part of one CPU.
constexpr int kCostShare = 50;

class StallDetector final : public Detector {
 public:
  explicit StallDetector(const Surroundings& around)
      : around_(around), timer_(around.loop), errands_(around.loop, "itraced-stalls", 10s) {}

  void start() override { plan({}); }
  void arm(const RulePtr& /*rule*/, const Done& done) override {
    plan({});
    done({});
  }

  std::string problem(const Rule& /*rule*/) const override {
    return around_.wait_watch ? failure_ : around_.wait_watch.error().describe();
  }

 private:
  struct Look {
    std::vector<stall_report> reports;
    Clock::time_point began = Clock::now();
    Duration took{};
    std::string failure;
  };
  struct Stall {
    std::uint32_t switches = 0;
    std::uint32_t kind = 0;
    Clock::time_point since;
    std::set<std::string> offered;                   // To these triggers.
    std::map<std::string, Clock::time_point> fired;  // When it fired these.
  };

  std::vector<const TriggerConfig*> triggers() const {
    return around_.rules.of_kind(TriggerKind::kStall);
  }

  void plan(Duration last_took) {
    if (!around_.wait_watch || looking_ || triggers().empty()) return;
    Duration shortest = Duration::max();
    for (const TriggerConfig* trigger : triggers())
      shortest = std::min(shortest, trigger->longer_than);
    timer_.start(std::max(shortest / kLooks, last_took * kCostShare), [this] { look(); });
  }

  void look() {
    stall_order order{};
    for (const TriggerConfig* trigger : triggers()) {
      for (const std::size_t state : trigger->states) {
        const auto length = static_cast<std::uint64_t>(trigger->longer_than.count());
        auto& shortest = order.shortest_ns[state];
        if (shortest == 0 || length < shortest) shortest = length;
      }
    }
    looking_ = true;
    errands_.run(
        [&watch = *around_.wait_watch, order] {
          Look look;
          const Result<> read = watch.read_stalls(order, [&](const stall_report& report) {
            look.reports.push_back(report);
            return look.reports.size() < kMostReports;
          });
          if (!read) look.failure = read.error().describe();
          look.took = Clock::now() - look.began;
          return look;
        },
        [this](const std::optional<Look>& look) {
          looking_ = false;
          if (look) judge(*look);
          plan(look ? std::min<Duration>(look->took, 100ms) : 0s);
        });
  }

  void judge(const Look& look) {
    failure_ = look.failure;
    follow(look);
    for (const TriggerConfig* trigger : triggers()) offer(*trigger, look);
  }

  // A wait whose start BPF has not seen counts from our first sight of it.
  void follow(const Look& look) {
    std::map<std::int32_t, Stall> earlier = std::exchange(stalls_, {});
    for (const stall_report& report : look.reports) {
      const auto known = earlier.find(report.tid);
      if (known != earlier.end() && known->second.switches == report.switches &&
          known->second.kind == report.kind) {
        stalls_[report.tid] = std::move(known->second);
      } else {
        stalls_[report.tid] = {report.switches,
                               report.kind,
                               report.since_ns != 0 ? Clock::time_point{Duration{report.since_ns}}
                                                    : look.began + look.took,
                               {},
                               {}};
      }
    }
  }

  // A snapshot has all the threads of a process. So while a wait that has fired goes on, the others
  // that were under way when it did are part of the same stall, however much younger they are.
  void offer(const TriggerConfig& trigger, const Look& look) {
    std::map<std::int32_t, Clock::time_point> last_fired;  // By pid.
    for (const stall_report& report : look.reports) {
      const auto& fired = stalls_[report.tid].fired;
      if (const auto when = fired.find(trigger.name); when != fired.end())
        last_fired[report.pid] = std::max(last_fired[report.pid], when->second);
    }
    for (const stall_report& report : look.reports) {
      Stall& stall = stalls_[report.tid];
      if (!trigger.states.contains(report.kind) || look.began - stall.since < trigger.longer_than ||
          !stall.offered.insert(trigger.name).second || stall.since <= last_fired[report.pid] ||
          !is_meant(trigger, report))
        continue;
      last_fired[report.pid] = stall.fired[trigger.name] = Clock::now();
      fire(trigger, report, stall);
    }
  }

  bool is_meant(const TriggerConfig& trigger, const stall_report& report) const {
    const Process* process = around_.tracker.table().processes().running(report.pid);
    return process != nullptr && process->ever(report.tid, [&](const Subject& subject) {
      return trigger.match.matches(subject);
    });
  }

  void fire(const TriggerConfig& trigger, const stall_report& report, const Stall& stall) const {
    Incident incident;
    incident.kind = TriggerKind::kStall;
    incident.trigger = trigger.name;
    incident.subject = CaughtThread{report.pid, report.tid};
    incident.time_ns = around_.clock.now();
    incident.start_ns = around_.clock.at(stall.since);
    incident.facts.set_condition(kStallStates.at(report.kind));
    around_.intake.report(std::move(incident));
  }

  const Surroundings& around_;
  Timer timer_;
  bool looking_ = false;
  std::string failure_;
  std::map<std::int32_t, Stall> stalls_;  // By tid.
  Errands<Look> errands_;
};

}  // namespace

std::unique_ptr<Detector> make_stall_detector(const Surroundings& around) {
  return std::make_unique<StallDetector>(around);
}

}  // namespace itrace
