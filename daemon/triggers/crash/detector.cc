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
      if (const auto report = report_in(notice)) found.push_back(incident_of(notice, *report));
    });
    around.messages.listen([this](const SocketMessage& message) {
      if (message.wire.kind == ITRACE_WIRE_CRASH) on_hook(message);
    });
  }

  // Without BPF, another tool can silence the tracepoint at any time.
  void start() override {
    if (tracepoint_ && around_.abilities.bpf_notices) return;
    const auto dumping = [this](std::int32_t pid, std::int32_t tid) {
      Incident incident = crash_now();
      incident.subject = CaughtThread{pid, tid};
      incident.signal_follows = true;
      around_.intake.report(std::move(incident));
    };
    connector_ = CrashConnector::open(around_.loop, around_.proc, around_.jobs, dumping);
    tick();
  }

  void tick() override {
    const auto [way, detail] = detection();
    if (std::exchange(announced_, way) != way && way != "freeze" && way != "off")
      log::warn("{}", detail);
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

  std::optional<crash_report> report_in(const Notice& notice) const {
    if (const auto report = notice.report(); report && (report->signal != 0 || report->exited != 0))
      return report;
    if (!notice.is_of(tracepoint_)) return std::nullopt;
    const Bytes raw = notice.parts.raw;
    return crash_report{0,
                        tracepoint_->field<int>(raw, "sig"),
                        tracepoint_->field<int>(raw, "code"),
                        tracepoint_->field<std::uint64_t>(raw, "sa_handler") != 0,
                        0,
                        0};
  }

  static Incident incident_of(const Notice& notice, const crash_report& report) {
    Incident incident = notice.incident(TriggerKind::kCrash);
    incident.signal = report.signal;
    incident.signal_code = report.code;
    incident.handled = report.handled != 0;
    if (report.exited != 0) incident.exit_status = static_cast<int>(report.exit_status);
    incident.danger = incident.handled ? Danger::kSurvivable : Danger::kFatal;
    return incident;
  }

  // Root may name any process. Anybody else can report only an ancestor that is their own.
  void on_hook(const SocketMessage& received) const {
    const itrace_wire_message& message = received.wire;
    const ucred& sender = received.sender;
    Incident incident = crash_now();
    incident.time_ns = around_.clock.at(received.received);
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
    incident.reporter = received.connection;
    incident.precaution = received.precaution;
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
    std::string why;
    if (!tracepoint_) {
      why = tracepoint_.error().describe();
    } else if (const Error* failure = around_.rings.failure(GroupKind::kNotices)) {
      why = failure->describe();
    } else if (!may_be_silenced(around_.rings, *tracepoint_)) {
      return {"freeze", ""};
    } else {
      why =
          "another tool's BPF program on signal:signal_deliver may hide them from the tracepoint; "
          "`bpftool perf` names the tool";
      if (around_.abilities.bpf_notices)
        return {"notice", "crashes are seen with their stacks, but perhaps not frozen: " + why};
    }
    if (connector_ && *connector_)
      return {"connector",
              "crashes are seen through process events, with no freeze and no registers: " + why};
    return {"hook", fmt::format("crashes are seen only through itrace-crash-hook: {}{}", why,
                                connector_ ? "" : "; " + connector_.error().describe())};
  }

  const Surroundings& around_;
  const Result<Tracepoint>& tracepoint_;
  Result<std::unique_ptr<CrashConnector>> connector_;
  std::string announced_;
};

}  // namespace

std::unique_ptr<Detector> make_crash_detector(const Surroundings& around) {
  return std::make_unique<CrashDetector>(around);
}

}  // namespace itrace
