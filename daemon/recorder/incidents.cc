// The recorder's path from a crash or a request to a copy of the rings, and back to recording.

#include <algorithm>
#include <csignal>

#include "daemon/process/proc.h"
#include "daemon/recorder/recorder.h"
#include "daemon/trigger/notices.h"
#include "lib/base/log.h"

namespace itrace {
namespace {

using namespace std::chrono_literals;

// More wake-ups than this in one window are a flood, which is then served in batches.
constexpr int kFloodWakeups = 50;
constexpr std::uint64_t kFloodWindowNs = 100'000'000;
constexpr auto kFloodDelay = 10ms;
constexpr std::size_t kMaxGlances = 256;

bool has_unread(const Group* group) {
  return group != nullptr && group->main().head() != group->main().tail();
}

}  // namespace

Result<> Recorder::listen_for_incidents() {
  ITRACE_TRY(socket,
             RequestSocket::open(loop_, options_.runtime_dir,
                                 [this](const itrace_wire_message& message, const ucred& sender,
                                        std::shared_ptr<void> connection) {
                                   on_report(message, sender, std::move(connection));
                                 }));
  request_socket_ = std::move(socket);
  if (abilities_.tracepoints.signal_deliver) return {};
  connector_ = CrashConnector::open(
      loop_,
      {.dumping =
           [this](std::int32_t pid, std::int32_t tid) {
             Incident incident;
             incident.time_ns = clock_.now();
             incident.pid = pid;
             incident.tid = tid;
             report(std::move(incident));
           },
       .killed = [this](std::int32_t pid, int signal) { pipeline_->amend_signal(pid, signal); }});
  log::warn("{}", crash_detection().second);
  return {};
}

// On the polling thread. With no core to dump, a process is gone a moment after its signal.
void Recorder::glance(std::int32_t pid) {
  state::Identity identity;
  identity.set_pid(pid);
  if (!read_status(pid, identity)) return;
  const std::lock_guard lock{glances_mutex_};
  if (glances_.size() < kMaxGlances) glances_.push_back(std::move(identity));
}

void Recorder::on_notices() {
  if (const std::uint64_t now = clock_.now(); now - flood_began_ns_ > kFloodWindowNs) {
    flood_began_ns_ = now;
    flood_wakeups_ = 0;
  }
  const bool flooded = ++flood_wakeups_ > kFloodWakeups;
  poller_.set_flooded(flooded);
  if (!flooded) return service();
  if (!service_timer_.pending()) service_timer_.start(kFloodDelay, [this] { service(); });
  flood_timer_.start(Duration{kFloodWindowNs}, [this] { poller_.set_flooded(false); });
}

void Recorder::on_report(const itrace_wire_message& message, const ucred& sender,
                         std::shared_ptr<void> connection) {
  Incident incident;
  incident.time_ns = clock_.now();
  incident.reason = load_string(object_bytes(message.reason), 0);
  incident.reporter = std::move(connection);
  if (message.kind == ITRACE_WIRE_CRASH) {
    if (!name_crashed_process(message, sender, incident)) return;
    incident.signal = message.signal > 0 && message.signal < NSIG ? message.signal : 0;
  } else if (message.kind == ITRACE_WIRE_REQUEST && dispatcher_->watches(TriggerKind::kRequest)) {
    incident.kind = TriggerKind::kRequest;
    incident.pid = sender.pid;
    incident.uid = sender.uid;
    incident.tid = message.tid;
    incident.tid_is_namespaced = true;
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
  } else {
    return;
  }
  report(std::move(incident));
}

// Root may name any process. Anybody else can report only an ancestor that is their own.
bool Recorder::name_crashed_process(const itrace_wire_message& message, const ucred& sender,
                                    Incident& incident) {
  state::Identity own;
  if (message.pid > 0 && sender.uid == 0 && read_status(sender.pid, own) &&
      own.namespace_pid() == sender.pid) {
    incident.pid = message.pid;
    incident.tid = message.tid > 0 ? message.tid : message.pid;
    return true;
  }
  tracker_->drain();
  const ProcessSet& processes = tracker_->table().processes();
  const Process* process = processes.at(sender.pid, UINT64_MAX);
  for (int step = 0; step < 4 && process != nullptr; ++step) {
    state::Identity ancestor;
    incident.pid = process->parent_pid;
    if (!read_status(incident.pid, ancestor) || ancestor.uid() != sender.uid) break;
    if (message.pid == 0 || message.pid == ancestor.namespace_pid()) {
      incident.tid = message.tid > 0 ? message.tid : ancestor.namespace_pid();
      incident.tid_is_namespaced = true;
      incident.may_survive = true;
      return true;
    }
    process = processes.at(incident.pid, UINT64_MAX);
  }
  return false;
}

// For an incident that did not come through a ring. The kernel's own report of the same crash is
// the better one, so it goes first.
void Recorder::report(Incident incident) {
  dispatch_notices();
  tracker_->drain();
  if (!rings_.paused() && dispatcher_->dispatch(std::move(incident))) return service();
  if (!service_timer_.pending()) service_timer_.start(kFloodDelay, [this] { service(); });
}

void Recorder::service_soon() {
  service_timer_.start(0s, [this] { service(); });
}

// The only way to a copy, and the only place that re-arms: so a frozen group is always saved
// before anything touches it.
void Recorder::service(bool force_copy) {
  service_timer_.cancel();
  if (poller_.take_stopped() && pt_held_since_ == 0) pt_held_since_ = clock_.now();
  dispatch_notices();
  dispatcher_->service_probes(rings_.paused());
  pipeline_->copy(force_copy);
  rearm();
  hold_or_resume_pt();
}

// While a trigger waits for memory, running on would overwrite what it wants.
void Recorder::hold_or_resume_pt() {
  const std::vector<Group*> traces = rings_.groups(GroupKind::kPt);
  if (pipeline_->trigger_waits()) {
    if (pt_held_since_ == 0) pt_held_since_ = clock_.now();
    for (const Group* group : traces) group->main().disable();
    return;
  }
  const std::uint64_t held = std::exchange(pt_held_since_, 0);
  if (held == 0 || traces.empty()) return;
  std::uint64_t since = held;
  for (Group* group : traces) {
    const std::uint64_t stop = group->drain_trace_stops().origin.time;
    if (stop + kFloodWindowNs > held) since = std::min(since, stop);
  }
  losses_.add(make_loss({"pt", {}, "snapshot", "stopped for a trigger"}, since, clock_.now()));
  for (const Group* group : traces) rings_.resume(*group);
}

// Beside the rings, the table has to keep whoever a snapshot or an unread notice is about.
void Recorder::add_mentions(Mentions& mentions) const {
  pipeline_->add_mentions(mentions);
  for (const GroupKind kind : {GroupKind::kNotices, GroupKind::kHandled}) {
    for (const Group* group : rings_.groups(kind)) {
      for (const Incident& incident :
           read_notices(group->events(), abilities_.tracepoints).incidents) {
        note_mention(mentions, incident.pid != 0 ? incident.pid : incident.tid, incident.tid,
                     incident.time_ns);
      }
    }
  }
}

void Recorder::dispatch_notices() {
  std::vector<Incident> incidents;
  std::vector<Group*> read;
  for (Group* group : rings_.groups()) {
    if (!is_notices(group->kind()) || !has_unread(group)) continue;
    Notices notices = read_notices(group->events(), abilities_.tracepoints);
    std::move(notices.incidents.begin(), notices.incidents.end(), std::back_inserter(incidents));
    group->handled_to = notices.end;
    read.push_back(group);
    if (notices.lost == 0) continue;
    const std::uint64_t now = clock_.now();
    losses_.add(make_loss({"triggers", group->cpu(), "lost_records",
                           "signals came faster than they were read, and fired nothing"},
                          now, now, notices.lost));
  }
  std::unique_lock lock{glances_mutex_};
  std::vector<state::Identity> glances = std::exchange(glances_, {});
  lock.unlock();
  if (read.empty()) return;

  tracker_->drain();
  std::stable_sort(incidents.begin(), incidents.end(),
                   [](const Incident& a, const Incident& b) { return a.time_ns < b.time_ns; });
  for (Incident& incident : incidents) {
    for (state::Identity& identity : glances) {
      identity.set_time_ns(incident.time_ns);
      if (identity.pid() == incident.pid) tracker_->identify_if_current({identity});
    }
    for (const GroupKind kind : {GroupKind::kSampling, GroupKind::kPt}) {
      Group* group = incident.cpu ? rings_.find(kind, *incident.cpu) : nullptr;
      if (group == nullptr || group->frozen_at_ns != 0 ||
          (incident.handled && kind != GroupKind::kPt) || !group->check_fired())
        continue;
      group->frozen_at_ns = incident.time_ns;
      incident.frozen = true;
    }
    if (!rings_.paused()) dispatcher_->dispatch(std::move(incident));
  }
  // The jobs are safe in the state file before the notices are given up.
  persist();
  for (const Group* group : read) group->main().set_tail(group->handled_to);
}

void Recorder::rearm() {
  bool any = false;
  for (Group* group : rings_.groups()) {
    const int cpu = group->cpu();
    // An unread notice may be the very one that froze it. It brings us back here.
    if (!group->fired() || pipeline_->awaits_copy(cpu) ||
        has_unread(rings_.find(GroupKind::kNotices, cpu)) ||
        (group->kind() == GroupKind::kPt && has_unread(rings_.find(GroupKind::kHandled, cpu)))) {
      continue;
    }
    const std::uint64_t now = clock_.now();
    losses_.add(
        make_loss({name_of(group->kind()), cpu, "frozen", "frozen by a crash until that was saved"},
                  group->frozen_at_ns != 0 ? group->frozen_at_ns : now, now));
    group->rearm();
    any = true;
  }
  if (any) persist();
}

}  // namespace itrace
