#include "daemon/triggers/request/detector.h"

namespace itrace {
namespace {

using namespace std::chrono_literals;

Incident incident_of(const itrace_wire_message& message, const ucred& sender,
                     std::uint64_t now_ns) {
  Incident incident;
  incident.kind = TriggerKind::kRequest;
  incident.subject = ClaimedThread{sender.pid, message.tid, sender.uid};
  incident.time_ns = now_ns;
  incident.reason = load_string(object_bytes(message.reason), 0);
  // The sender's clock may be that of a time namespace. If it looks like ours, it tells how long
  // the message has waited.
  const auto monotonic = static_cast<std::uint64_t>(
      Duration{std::chrono::steady_clock::now().time_since_epoch()}.count());
  if (const std::uint64_t waited = monotonic - message.now_ns;
      Duration{waited} >= 0s && Duration{waited} < 1s)
    incident.time_ns -= waited;
  if (const std::uint64_t took = message.now_ns - message.start_ns;
      message.start_ns != 0 && took < incident.time_ns) {
    incident.start_ns = incident.time_ns - took;
  }
  return incident;
}

class RequestDetector final : public Detector {
 public:
  explicit RequestDetector(const Surroundings& around) {
    around.messages.listen([&around](const itrace_wire_message& message, const ucred& sender,
                                     const std::shared_ptr<void>& connection) {
      if (message.kind != ITRACE_WIRE_REQUEST || !around.rules.watches(TriggerKind::kRequest))
        return;
      Incident incident = incident_of(message, sender, around.clock.now());
      incident.reporter = connection;
      around.intake.report(std::move(incident));
    });
  }
};

}  // namespace

std::unique_ptr<Detector> make_request_detector(const Surroundings& around) {
  return std::make_unique<RequestDetector>(around);
}

}  // namespace itrace
