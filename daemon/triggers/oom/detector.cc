#include "daemon/triggers/oom/detector.h"

#include <csignal>

namespace itrace {
namespace {

class OomDetector final : public Detector {
 public:
  explicit OomDetector(const Surroundings& around)
      : rings_(around.rings), victim_(around.abilities.tracepoints.oom_victim) {
    around.intake.recognising.listen([this](const Notice& notice, std::vector<Incident>& found) {
      const std::int32_t tid = notice.is_of(victim_)
                                   ? victim_->field<std::int32_t>(notice.parts.raw, "pid")
                                   : notice.report().value_or(crash_report{}).oom_victim;
      if (tid == 0) return;
      // The sample is of whoever ran out of memory. The victim is named by one of its threads.
      Incident& incident = found.emplace_back();
      incident.kind = TriggerKind::kOom;
      incident.subject = NamedThread{tid};
      incident.time_ns = notice.origin.time;
      incident.danger = Incident::Danger::kFatal;
      incident.signal = SIGKILL;
    });
  }

  std::string problem(const Rule& /*rule*/) const override {
    if (!victim_) return victim_.error().describe();
    return may_be_silenced(rings_, *victim_) ? "another tool's BPF program on oom:mark_victim may "
                                               "hide kills; let itraced use BPF too"
                                             : "";
  }

 private:
  const RingSet& rings_;
  const Result<Tracepoint>& victim_;
};

}  // namespace

std::unique_ptr<Detector> make_oom_detector(const Surroundings& around) {
  return std::make_unique<OomDetector>(around);
}

}  // namespace itrace
