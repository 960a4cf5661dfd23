#include "daemon/triggers/oom/detector.h"

#include <csignal>

namespace itrace {
namespace {

class OomDetector final : public Detector {
 public:
  explicit OomDetector(const Surroundings& around)
      : victim_(around.abilities.tracepoints.oom_victim) {
    around.intake.recognising.listen([this](const Notice& notice, std::vector<Incident>& found) {
      if (!notice.is_of(victim_)) return;
      // The sample is of whoever ran out of memory. The victim is named by one of its threads.
      Incident& incident = found.emplace_back();
      incident.kind = TriggerKind::kOom;
      incident.subject = NamedThread{victim_->field<std::int32_t>(notice.parts.raw, "pid")};
      incident.time_ns = notice.origin.time;
      incident.danger = Incident::Danger::kFatal;
      incident.signal = SIGKILL;
    });
  }

  std::string problem(const Rule& /*rule*/) const override {
    return victim_ ? "" : victim_.error().describe();
  }

 private:
  const Result<Tracepoint>& victim_;
};

}  // namespace

std::unique_ptr<Detector> make_oom_detector(const Surroundings& around) {
  return std::make_unique<OomDetector>(around);
}

}  // namespace itrace
