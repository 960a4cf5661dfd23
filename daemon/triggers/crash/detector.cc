#include "daemon/triggers/crash/detector.h"

#include <fmt/core.h>
#include <csignal>
#include "daemon/triggers/crash/connector.h"
#include "itrace/v1/recorder.pb.h"
#include "lib/base/log.h"
#include "lib/base/text.h"

namespace itrace {
namespace {

using Danger = Incident::Danger;

class CrashDetector final : public Detector {
 public:
  explicit CrashDetector(const Surroundings& around)
      : around_(around), tracepoint_(around.abilities.tracepoints.signal_deliver) {
    around.intake.recognising.listen([this](const Notice& notice, std::vector<Incident>& found) {
      if (notice.is_of(tracepoint_)) found.push_back(incident_of(notice));
    });
    around.messages.listen([this](const itrace_wire_message& message, const ucred& sender,
                                  const std::shared_ptr<void>& connection) {
      if (message.kind == ITRACE_WIRE_CRASH) on_hook(message, sender, connection);
    });
  }

  void start() override {
    if (tracepoint_) return;
    const auto dumping = [this](std::int32_t pid, std::int32_t tid) {
      Incident incident = crash_now();
      incident.subject = CaughtThread{pid, tid};
      around_.intake.report(std::move(incident));
    };
    connector_ = CrashConnector::open(
        around_.loop, {.dumping = dumping, .killed = [this](std::int32_t pid, int signal) {
                         around_.jobs.amend_signal(pid, signal);
                       }});
    log::warn("{}", detection().second);
  }

  std::string problem(const Rule& rule) const override {
    return rule.config.handled && !tracepoint_ ? tracepoint_.error().describe() : "";
  }

  void describe(v1::Status& status) const override {
    const auto [way, detail] = detection();
    status.set_crash_detection(way);
    status.set_crash_detection_detail(valid_utf8(detail));
  }

 private:
  Incident crash_now() const {
    Incident incident;
    incident.time_ns = around_.clock.now();
    incident.danger = Danger::kFatal;
    return incident;
  }

  Incident incident_of(const Notice& notice) const {
    Incident incident = notice.incident(TriggerKind::kCrash);
    incident.signal = tracepoint_->field<int>(notice.parts.raw, "sig");
    incident.signal_code = tracepoint_->field<int>(notice.parts.raw, "code");
    incident.handled = tracepoint_->field<std::uint64_t>(notice.parts.raw, "sa_handler") != 0;
    incident.danger = incident.handled ? Danger::kSurvivable : Danger::kFatal;
    return incident;
  }

  // Root may name any process. Anybody else can report only an ancestor that is their own.
  void on_hook(const itrace_wire_message& message, const ucred& sender,
               const std::shared_ptr<void>& connection) const {
    Incident incident = crash_now();
    state::Identity own;
    if (message.pid > 0 && sender.uid == 0 && around_.proc.read_status(sender.pid, own) &&
        own.namespace_pid() == sender.pid) {
      incident.subject = CaughtThread{message.pid, message.tid > 0 ? message.tid : message.pid};
    } else if (const auto ancestor = find_ancestor(message, sender)) {
      incident.subject = *ancestor;
      incident.danger = Danger::kSurvivable;
    } else {
      return;
    }
    incident.signal = message.signal > 0 && message.signal < NSIG ? message.signal : 0;
    incident.reason = load_string(object_bytes(message.reason), 0);
    incident.reporter = connection;
    around_.intake.report(std::move(incident));
  }

  std::optional<ClaimedThread> find_ancestor(const itrace_wire_message& message,
                                             const ucred& sender) const {
    around_.tracker.drain();
    const ProcessSet& processes = around_.tracker.table().processes();
    const Process* process = processes.at(sender.pid, UINT64_MAX);
    for (int step = 0; step < 4 && process != nullptr; ++step) {
      const std::int32_t pid = process->parent_pid;
      state::Identity ancestor;
      if (!around_.proc.read_status(pid, ancestor) || ancestor.uid() != sender.uid) break;
      if (message.pid == 0 || message.pid == ancestor.namespace_pid()) {
        return ClaimedThread{pid, message.tid > 0 ? message.tid : ancestor.namespace_pid(), {}};
      }
      process = processes.at(pid, UINT64_MAX);
    }
    return std::nullopt;
  }

  // How crashes are seen, and why not in the best way.
  std::pair<std::string, std::string> detection() const {
    if (!around_.rules.watches(TriggerKind::kCrash)) return {"off", "no crash trigger is enabled"};
    if (tracepoint_) {
      const Error* failure = around_.rings.failure(GroupKind::kNotices);
      if (failure == nullptr) return {"freeze", ""};
      return {"hook", "crashes are seen only through itrace-crash-hook: " + failure->describe()};
    }
    if (connector_) {
      return {"connector",
              "crashes are seen through process events, with no freeze and no registers: " +
                  tracepoint_.error().describe()};
    }
    return {"hook", fmt::format("crashes are seen only through itrace-crash-hook: {}; {}",
                                tracepoint_.error().describe(), connector_.error().describe())};
  }

  const Surroundings& around_;
  const Result<Tracepoint>& tracepoint_;
  Result<std::unique_ptr<CrashConnector>> connector_;
};

}  // namespace

std::unique_ptr<Detector> make_crash_detector(const Surroundings& around) {
  return std::make_unique<CrashDetector>(around);
}

}  // namespace itrace
