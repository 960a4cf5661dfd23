#include "daemon/triggers/request/detector.h"

namespace itrace {
namespace {

using namespace std::chrono_literals;

Incident incident_of(const SocketMessage& received, RingClock& clock) {
  const itrace_wire_message& message = received.wire;
  Incident incident;
  incident.kind = TriggerKind::kRequest;
  incident.subject = ClaimedThread{received.sender.pid, message.tid, received.sender.uid};
  incident.reason = load_string(object_bytes(message.reason), 0);
  incident.reporter = received.connection;
  incident.precaution = received.precaution;
  // The sender's clock may be that of a time namespace. If it looks like ours, it tells how long
  // the message has waited.
  const Duration waited{
      static_cast<std::uint64_t>(Duration{received.received.time_since_epoch()}.count()) -
      message.now_ns};
  incident.time_ns = clock.at(received.received - (waited >= 0s && waited < 1s ? waited : 0s));
  if (const std::uint64_t took = message.now_ns - message.start_ns;
      message.start_ns != 0 && took < incident.time_ns) {
    incident.start_ns = incident.time_ns - took;
  }
  return incident;
}

class RequestDetector final : public Detector {
 public:
  explicit RequestDetector(const Surroundings& around) {
    around.messages.listen([&around](const SocketMessage& message) {
      if (message.wire.kind == ITRACE_WIRE_REQUEST && around.rules.watches(TriggerKind::kRequest))
        around.intake.report(incident_of(message, around.clock));
    });
  }
};

}  // namespace

std::unique_ptr<Detector> make_request_detector(const Surroundings& around) {
  return std::make_unique<RequestDetector>(around);
}

}  // namespace itrace
