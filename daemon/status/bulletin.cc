#include "daemon/status/bulletin.h"

#include <google/protobuf/util/time_util.h>
#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/snapshot/manifest.h"

namespace itrace {
namespace {

using google::protobuf::util::TimeUtil;

constexpr const char* kSnapshotMessageId = "7c1f5a0e9b6d4c38a2e47d90b3f1c6a5";
constexpr const char* kAnalysisMessageId = "e2b64d1c07a84f5b9c3e8a5d61f40b97";

std::string number_or_empty(std::int64_t value) { return value != 0 ? std::to_string(value) : ""; }

std::string cause_of(const v1::Trigger& trigger) {
  std::string text = trigger.kind();
  if (trigger.pid() != 0) text += fmt::format(", {} (pid {})", trigger.comm(), trigger.pid());
  if (trigger.signal() != 0) text += ", " + trigger.signal_name();
  if (!trigger.reason().empty()) text += ": " + trigger.reason();
  return text;
}

}  // namespace

Bulletin::Bulletin(LossLog& losses, Jobs& jobs) {
  losses.began.listen([this](const v1::Loss& loss) { on_loss(loss); });
  jobs.finished.listen([this](const auto& header, const auto& outcome, Duration took) {
    on_finished(header, outcome, took);
  });
}

std::shared_ptr<void> Bulletin::watch(std::function<void(const v1::Event&)> listener) {
  std::erase_if(listeners_, [](const auto& weak) { return weak.expired(); });
  auto token = std::make_shared<std::function<void(const v1::Event&)>>(std::move(listener));
  listeners_.push_back(token);
  return token;
}

void Bulletin::publish(const std::string& kind, const std::string& message, v1::Event event) {
  *event.mutable_time() = TimeUtil::NanosecondsToTimestamp(wall_clock_ns());
  event.set_kind(kind);
  event.set_message(printable(message));
  // A listener may add or drop others.
  for (const auto& weak : std::vector{listeners_}) {
    if (const auto listener = weak.lock()) (*listener)(event);
  }
}

void Bulletin::on_finished(const v1::Snapshot& header, const Result<v1::Snapshot>& outcome,
                           Duration took) {
  v1::Event event;
  const v1::Trigger& trigger = header.trigger();
  if (outcome) {
    counters_.set_snapshots_saved(counters_.snapshots_saved() + 1);
    counters_.set_snapshot_time_ns(counters_.snapshot_time_ns() +
                                   static_cast<std::uint64_t>(took.count()));
    last_failure_.clear();
    const std::string message =
        fmt::format("saved snapshot {} ({})", header.id(), cause_of(trigger));
    log::write(log::Level::kInfo, message,
               {{"MESSAGE_ID", kSnapshotMessageId},
                {"ITRACE_ID", header.id()},
                {"ITRACE_PATH", outcome->path()},
                {"ITRACE_TRIGGER", trigger.kind()},
                {"ITRACE_REASON", trigger.reason()},
                {"ITRACE_PID", number_or_empty(trigger.pid())},
                {"ITRACE_SIGNAL", number_or_empty(trigger.signal())},
                {"ITRACE_COMM", trigger.comm()},
                {"ITRACE_EXE", trigger.exe()},
                {"ITRACE_UNIT", trigger.unit()},
                {"ITRACE_CONTAINER_ID", trigger.container_id()}});
    summarize(*event.mutable_snapshot() = *outcome);
    publish("snapshot_created", message, std::move(event));
  } else if (outcome.error().code != ESRCH) {  // That one is the caller's own mistake.
    counters_.set_snapshots_failed(counters_.snapshots_failed() + 1);
    const auto failure = [&](const std::string& cause) {
      return fmt::format("snapshot {} ({}) was not saved: {}", header.id(), cause,
                         outcome.error().describe());
    };
    last_failure_ = failure(trigger.kind());  // Any role sees the status, so it names no process.
    const std::string message = failure(cause_of(trigger));
    log::error("{}", message);
    *event.mutable_snapshot() = header;
    publish("snapshot_failed", message, std::move(event));
  }
}

void Bulletin::on_loss(const v1::Loss& loss) {
  const std::string message =
      fmt::format("gap in {}{}: {}", loss.source() == "all" ? "the recording" : loss.source(),
                  loss.has_cpu() ? fmt::format(" on CPU {}", loss.cpu()) : "", loss.detail());
  log::warn("{}", message);
  v1::Event event;
  *event.mutable_loss() = loss;
  publish("loss", message, std::move(event));
}

void Bulletin::announce_analysis(const v1::Snapshot& snapshot, const v1::Bug& bug) {
  const v1::Analysis& analysis = snapshot.analysis();
  const std::string message = fmt::format(
      "analysed {}: {} (signature {}, seen {})", snapshot.id(), analysis.headline(),
      bug.signature(), bug.count() == 1 ? "once" : fmt::format("{} times", bug.count()));
  log::write(log::Level::kInfo, message,
             {{"MESSAGE_ID", kAnalysisMessageId},
              {"ITRACE_ID", snapshot.id()},
              {"ITRACE_SIGNATURE", bug.signature()},
              {"ITRACE_SITE", analysis.site()},
              {"ITRACE_COUNT", std::to_string(bug.count())},
              {"ITRACE_EXE", snapshot.trigger().exe()},
              {"ITRACE_UNIT", snapshot.trigger().unit()}});
  v1::Event event;
  summarize(*event.mutable_snapshot() = snapshot);
  *event.mutable_bug() = bug;
  publish("snapshot_analysed", message, std::move(event));
}

void Bulletin::announce_removal(const std::string& id, const std::string& why) {
  v1::Event event;
  event.mutable_snapshot()->set_id(id);
  const std::string message = fmt::format("removed snapshot {}: {}", id, why);
  log::info("{}", message);
  publish("snapshot_deleted", message, std::move(event));
}

}  // namespace itrace
