// What the recorder reports: its status, its events and its log.

#include <google/protobuf/util/time_util.h>

#include <algorithm>

#include "daemon/recorder/recorder.h"
#include "daemon/store/store.h"
#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/snapshot/manifest.h"

namespace itrace {
namespace {

using google::protobuf::util::TimeUtil;

constexpr const char* kSnapshotMessageId = "7c1f5a0e9b6d4c38a2e47d90b3f1c6a5";

std::string number_or_empty(std::int64_t value) { return value != 0 ? std::to_string(value) : ""; }

std::string cause_of(const v1::Trigger& trigger) {
  std::string text = trigger.kind();
  if (trigger.pid() != 0) text += fmt::format(", {} (pid {})", trigger.comm(), trigger.pid());
  if (trigger.signal() != 0) text += ", " + trigger.signal_name();
  if (!trigger.reason().empty()) text += ": " + trigger.reason();
  return text;
}

}  // namespace

// The state, and why.
std::pair<std::string, std::string> Recorder::source_state(GroupKind kind) const {
  if (source_config(config_, kind).enabled == Enabled::kOff)
    return {"disabled", "turned off in the configuration"};
  if (kind == GroupKind::kPt && !abilities_.pt)
    return {"unavailable", abilities_.pt.error().describe()};
  if (kind == GroupKind::kPt && rings_.pt_withheld().contains("lent"))
    return {"lent", "lent to another program by `itracectl lend`"};
  if (kind == GroupKind::kPt && !rings_.pt_withheld().empty())
    return {"paused", "closed for a suspend"};
  const auto part = rings_.layout().parts.find(kind);
  std::string detail = part != rings_.layout().parts.end() ? part->second.note : "";
  const Error* failure = rings_.failure(kind);
  if (rings_.groups(kind).empty()) {
    if (failure == nullptr) return {"unavailable", "none of its CPUs is online"};
    return {failure->code == EBUSY ? "busy" : "unavailable", failure->describe()};
  }
  if (failure != nullptr) detail = "on some CPUs: " + failure->describe();
  return {rings_.paused() ? "paused" : "recording", detail};
}

std::pair<std::string, std::string> Recorder::crash_detection() const {
  if (!dispatcher_->watches(TriggerKind::kCrash)) return {"off", "no crash trigger is enabled"};
  const auto& tracepoint = abilities_.tracepoints.signal_deliver;
  if (tracepoint) {
    const Error* failure = rings_.failure(GroupKind::kNotices);
    if (failure == nullptr) return {"freeze", ""};
    return {"hook", "crashes are seen only through itrace-crash-hook: " + failure->describe()};
  }
  if (connector_) {
    return {"connector",
            "crashes are seen through process events, with no freeze and no registers: " +
                tracepoint.error().describe()};
  }
  return {"hook", fmt::format("crashes are seen only through itrace-crash-hook: {}; {}",
                              tracepoint.error().describe(), connector_.error().describe())};
}

std::string Recorder::state() const {
  if (rings_.pt_withheld().contains("suspend")) return "suspended";
  if (rings_.paused()) return "paused";
  const bool any = std::any_of(kSources.begin(), kSources.end(),
                               [this](GroupKind kind) { return !rings_.groups(kind).empty(); });
  return any ? "recording" : "idle";
}

std::string Recorder::summary() const {
  std::vector<std::string> parts;
  for (const GroupKind kind : kSources)
    parts.push_back(fmt::format("{} {}", name_of(kind), source_state(kind).first));
  return fmt::format("{}; {} snapshots saved", join(parts, ", "), counters_.snapshots_saved());
}

void Recorder::describe_source(GroupKind kind, std::uint64_t now, v1::SourceStatus& source) {
  const auto [state, detail] = source_state(kind);
  source.set_name(name_of(kind));
  source.set_state(state);
  source.set_detail(valid_utf8(detail));
  std::optional<std::uint64_t> least;
  for (const Group* group : rings_.groups(kind)) {
    const PerfEvent& event = group->main();
    const auto [start, unknown] = history_starts_.try_emplace(event.id());
    if (unknown) start->second = history_start(*group);
    v1::RingStatus& ring = *source.add_rings();
    ring.set_cpu(static_cast<std::uint32_t>(group->cpu()));
    ring.set_event_id(event.id());
    ring.set_size_bytes(kind == GroupKind::kPt ? event.aux().size() : event.data().size());
    ring.set_history_ns(now - std::min(now, start->second));
    ring.set_state(rings_.paused() ? "paused" : "armed");
    if (group->fired()) ring.set_state("fired");
    if (group->dead) ring.set_state("dead");
    source.set_buffer_per_cpu(ring.size_bytes());
    least = std::min(least.value_or(UINT64_MAX), ring.history_ns());
  }
  source.set_history_ns(least.value_or(0));
}

v1::Status Recorder::status() {
  tracker_->drain();
  v1::Status status;
  status.set_state(state());
  describe_host(*status.mutable_host());
  clock_.anchor(*status.mutable_clock());
  status.set_pid(::getpid());
  status.set_keeper_pid(keeper_.pid());
  *status.mutable_recording_since() = TimeUtil::NanosecondsToTimestamp(recording_since_);
  status.set_adopted(adopted_);
  if (paused_until_ != 0)
    *status.mutable_paused_until() = TimeUtil::NanosecondsToTimestamp(paused_until_);

  // Walking the rings takes a twentieth of the time at most, however often somebody asks.
  const std::uint64_t now = status.clock().perf_ns();
  const bool stale = now >= history_stale_at_;
  if (stale) history_starts_.clear();
  for (const GroupKind kind : kSources) describe_source(kind, now, *status.add_sources());
  if (stale) history_stale_at_ = now + 20 * (clock_.now() - now);

  status.mutable_losses()->Add(losses_.notable().begin(), losses_.notable().end());
  const auto [detection, detail] = crash_detection();
  status.set_crash_detection(detection);
  status.set_crash_detection_detail(valid_utf8(detail));
  *status.mutable_triggers() = list_triggers().triggers();

  v1::MemoryStatus& memory = *status.mutable_memory();
  const auto [running, exited] = tracker_->table().counts();
  memory.set_limit_bytes(rings_.layout().memory_limit);
  memory.set_ring_bytes(rings_.mapped_bytes());
  memory.set_copy_bytes(pipeline_->copy_bytes());
  memory.set_live_processes(running);
  memory.set_exited_processes(exited);
  store_.status(*status.mutable_store());
  census_.count(tracker_->table().processes());
  census_.describe(status);

  v1::Counters& counters = *status.mutable_counters() = counters_;
  counters.set_ring_copies(pipeline_->figures().copies);
  counters.set_last_stop_ns(pipeline_->figures().last_stop_ns);
  counters.set_last_stop_bytes(pipeline_->figures().last_stop_bytes);
  counters.set_sideband_records(tracker_->records_seen());
  counters.set_lost_records(tracker_->records_lost());
  counters.set_losses(losses_.total());
  for (const std::string& warning :
       {config_problem_, dump_problem_, keeper_.problem(), state_problem_, last_failure_}) {
    if (!warning.empty()) status.add_warnings(valid_utf8(warning));
  }
  return status;
}

v1::ListTriggersResponse Recorder::list_triggers() {
  v1::ListTriggersResponse response;
  for (v1::TriggerStatus& trigger : dispatcher_->status())
    *response.add_triggers() = std::move(trigger);
  return response;
}

Token Recorder::watch(std::function<void(const v1::Event&)> listener) {
  std::erase_if(listeners_, [](const auto& weak) { return weak.expired(); });
  auto token = std::make_shared<std::function<void(const v1::Event&)>>(std::move(listener));
  listeners_.push_back(token);
  return token;
}

void Recorder::publish(const std::string& kind, const std::string& message, v1::Event event) {
  *event.mutable_time() = TimeUtil::NanosecondsToTimestamp(wall_clock_ns());
  event.set_kind(kind);
  event.set_message(printable(message));
  // A listener may add or drop others.
  for (const auto& weak : std::vector{listeners_}) {
    if (const auto listener = weak.lock()) (*listener)(event);
  }
}

void Recorder::on_finished(const v1::Snapshot& header, const Result<v1::Snapshot>& outcome,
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
  if (when_idle_ && pipeline_->idle()) loop_.post(std::exchange(when_idle_, nullptr));
}

void Recorder::on_loss(const v1::Loss& loss) {
  const std::string message =
      fmt::format("gap in {}{}: {}", loss.source() == "all" ? "the recording" : loss.source(),
                  loss.has_cpu() ? fmt::format(" on CPU {}", loss.cpu()) : "", loss.detail());
  log::warn("{}", message);
  v1::Event event;
  *event.mutable_loss() = loss;
  publish("loss", message, std::move(event));
}

void Recorder::announce_removal(const std::string& id, const std::string& why) {
  v1::Event event;
  event.mutable_snapshot()->set_id(id);
  const std::string message = fmt::format("removed snapshot {}: {}", id, why);
  log::info("{}", message);
  publish("snapshot_deleted", message, std::move(event));
}

}  // namespace itrace
