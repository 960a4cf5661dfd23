#include "daemon/triggers/intake.h"

#include <algorithm>

namespace itrace {
namespace {

constexpr std::size_t kMaxGlances = 256;
constexpr std::size_t kMaxPrecautions = 256;

// The jobs are safe in the state file before the notices are given up.
void give_up(const Group& group, State::Persisted /*proof*/) {
  group.main().set_tail(group.handled_to);
}

}  // namespace

Intake::Intake(const Means& means) : means_(means) {
  means.poller.glanced.listen([this](std::int32_t pid) { glance(pid); });
  means.poller.noticed.listen([this](const Poller::Notifiers& events, Bytes record) {
    if (const auto notice = notice_in(events, record)) stop_for(*notice);
  });
  means.sequence.collecting.listen([this] {
    std::unique_lock lock{early_mutex_};
    due_ = std::exchange(precautions_, {});
    lock.unlock();
    read_rings();
  });
  // No notice has claimed these, though all that were written by then have been read.
  means.sequence.collected.listen([this] { due_.clear(); });
  means.tracker.forgetting.listen([this](Mentions& needed) { add_mentions(needed); });
}

std::shared_ptr<Precaution> Intake::take_precaution(TriggerKind kind, std::int32_t subject,
                                                    std::optional<int> cpu, Payer payer) const {
  const std::optional<Scope> scope = means_.rules.widest_scope(kind);
  return scope ? means_.brake.stop_in_case({*scope, subject, cpu}, payer) : nullptr;
}

// On the polling thread. A notice that no detector knows is from a probe.
void Intake::stop_for(Notice notice) {
  notice.parts.stack = notice.parts.registers = {};
  std::vector<Incident> found;
  recognising(notice, found);
  const Incident incident = found.empty() ? notice.incident(TriggerKind::kFunction) : found[0];
  const auto* named = std::get_if<NamedThread>(&incident.subject);
  auto precaution =
      take_precaution(incident.kind, named != nullptr ? named->tid : notice.origin.pid,
                      incident.cpu, {Payer::Kind::kCgroup, notice.parts.cgroup_id});
  const std::lock_guard lock{early_mutex_};
  if (precaution && precautions_.size() < kMaxPrecautions)
    precautions_.emplace(incident.time_ns, std::move(precaution));
}

bool Intake::offer(Incident incident) {
  if (!incident.precaution) {
    const std::lock_guard lock{early_mutex_};
    auto entry = (due_.contains(incident.time_ns) ? due_ : precautions_).extract(incident.time_ns);
    if (entry) incident.precaution = std::move(entry.mapped());
  }
  return !means_.rings.paused() && means_.dispatcher.dispatch(std::move(incident));
}

// The kernel's own report of the same crash is the better one, so it goes first.
void Intake::report(Incident incident) {
  read_rings();
  if (offer(std::move(incident))) return means_.sequence.run();
  means_.sequence.run_in_a_batch();
}

void Intake::note_lost_exits(std::uint64_t count) const {
  const std::uint64_t now = means_.clock.now();
  means_.losses.add(
      make_loss({name_of(GroupKind::kNotices),
                 {},
                 LossReason::kLostRecords,
                 "processes failed faster than they were heard of, and fired nothing"},
                now, now, count));
}

// On the polling thread. With no core to dump, a process is gone a moment after its signal.
void Intake::glance(std::int32_t pid) {
  state::Identity identity;
  identity.set_pid(pid);
  if (!means_.proc.read_status(pid, identity)) return;
  const std::lock_guard lock{early_mutex_};
  if (glances_.size() < kMaxGlances) glances_.push_back(std::move(identity));
}

void Intake::add_mentions(Mentions& mentions) const {
  std::vector<Incident> unread;
  for (const Group* group : means_.rings.groups()) {
    if (is_notices(group->kind()))
      read_notices(group->events(), [&](const Notice& notice) { recognising(notice, unread); });
  }
  for (const Incident& incident : unread) {
    if (const auto* caught = std::get_if<CaughtThread>(&incident.subject)) {
      note_mention(mentions, caught->pid, caught->tid, incident.time_ns);
    } else if (const auto* named = std::get_if<NamedThread>(&incident.subject)) {
      note_mention(mentions, named->tid, named->tid, incident.time_ns);
    }
  }
}

// A signal that has a handler freezes the trace alone.
void Intake::note_freeze(Incident& incident) const {
  for (Group* group : means_.rings.groups()) {
    if (group->cpu() != incident.cpu || incident.exit_status || group->frozen_at_ns != 0 ||
        (incident.handled && !group->has_trace()) || !group->check_fired())
      continue;
    group->frozen_at_ns = incident.time_ns;
    incident.frozen = true;
  }
}

// The kernel writes a record of a loss only with the next notice, which may never come.
bool Intake::count_lost(Group& group, std::uint64_t recorded) const {
  std::uint64_t lost = recorded;
  if ((group.main().spec().attr.read_format & PERF_FORMAT_LOST) != 0) {
    std::uint64_t total = 0;
    for (const PerfEvent& event : group.events()) total += event.read().lost;
    lost = total - std::min(total, group.lost_seen);
  }
  if (lost == 0) return false;
  group.lost_seen += lost;
  const std::uint64_t now = means_.clock.now();
  means_.losses.add(make_loss({name_of(group.kind()), group.cpu(), LossReason::kLostRecords,
                               "signals came faster than they were read, and fired nothing"},
                              now, now, lost));
  return true;
}

void Intake::read_rings() {
  struct Read {
    Group* group;
    std::uint64_t from;
    std::uint64_t lost;
  };
  std::vector<Incident> incidents;
  std::vector<Read> read;
  for (Group* group : means_.rings.groups()) {
    if (!is_notices(group->kind()) || !group->has_unread()) continue;
    const NoticesRead notices = read_notices(
        group->events(), [&](const Notice& notice) { recognising(notice, incidents); });
    group->handled_to = notices.end;
    read.push_back({group, group->main().tail(), notices.lost});
  }
  std::unique_lock lock{early_mutex_};
  std::vector<state::Identity> glances = std::exchange(glances_, {});
  lock.unlock();
  if (read.empty()) return;

  std::stable_sort(incidents.begin(), incidents.end(),
                   [](const Incident& a, const Incident& b) { return a.time_ns < b.time_ns; });
  bool fired = false;
  for (Incident& incident : incidents) {
    const auto* caught = std::get_if<CaughtThread>(&incident.subject);
    for (state::Identity& identity : glances) {
      identity.set_time_ns(incident.time_ns);
      if (caught != nullptr && identity.pid() == caught->pid)
        means_.inspector.identify_if_current({identity});
    }
    note_freeze(incident);
    fired |= offer(std::move(incident));
  }
  if (fired) means_.sequence.begin_copy();  // The state file grows with the machine.
  const State::Persisted proof = means_.state.persist();
  bool lost = false;
  for (const auto& [group, from, recorded] : read) {
    give_up(*group, proof);
    // Asking interrupts the CPU, and only a ring that came near to filling can have lost any.
    if (recorded != 0 || group->main().head() - from > group->main().data().size() / 2)
      lost |= count_lost(*group, recorded);
  }
  if (lost) means_.state.persist();
}

}  // namespace itrace
