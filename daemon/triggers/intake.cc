#include "daemon/triggers/intake.h"

#include <algorithm>

namespace itrace {
namespace {

constexpr std::size_t kMaxGlances = 256;

// The jobs are safe in the state file before the notices are given up.
void give_up(const std::vector<Group*>& groups, State::Persisted /*proof*/) {
  for (const Group* group : groups) group->main().set_tail(group->handled_to);
}

}  // namespace

Intake::Intake(const Means& means) : means_(means) {
  means.poller.glanced.listen([this](std::int32_t pid) { glance(pid); });
  means.sequence.collecting.listen([this] { read_rings(); });
  means.tracker.forgetting.listen([this](Mentions& needed) { add_mentions(needed); });
}

bool Intake::offer(Incident incident) {
  return !means_.rings.paused() && means_.dispatcher.dispatch(std::move(incident));
}

// The kernel's own report of the same crash is the better one, so it goes first.
void Intake::report(Incident incident) {
  read_rings();
  if (offer(std::move(incident))) return means_.sequence.run();
  means_.sequence.run_in_a_batch();
}

// On the polling thread. With no core to dump, a process is gone a moment after its signal.
void Intake::glance(std::int32_t pid) {
  state::Identity identity;
  identity.set_pid(pid);
  if (!means_.proc.read_status(pid, identity)) return;
  const std::lock_guard lock{glances_mutex_};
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
    if (group->cpu() != incident.cpu || group->frozen_at_ns != 0 ||
        (incident.handled && !group->has_trace()) || !group->check_fired())
      continue;
    group->frozen_at_ns = incident.time_ns;
    incident.frozen = true;
  }
}

void Intake::read_rings() {
  std::vector<Incident> incidents;
  std::vector<Group*> read;
  for (Group* group : means_.rings.groups()) {
    if (!is_notices(group->kind()) || !group->has_unread()) continue;
    const NoticesRead notices = read_notices(
        group->events(), [&](const Notice& notice) { recognising(notice, incidents); });
    group->handled_to = notices.end;
    read.push_back(group);
    if (notices.lost == 0) continue;
    const std::uint64_t now = means_.clock.now();
    means_.losses.add(make_loss({name_of(group->kind()), group->cpu(), LossReason::kLostRecords,
                                 "signals came faster than they were read, and fired nothing"},
                                now, now, notices.lost));
  }
  std::unique_lock lock{glances_mutex_};
  std::vector<state::Identity> glances = std::exchange(glances_, {});
  lock.unlock();
  if (read.empty()) return;

  std::stable_sort(incidents.begin(), incidents.end(),
                   [](const Incident& a, const Incident& b) { return a.time_ns < b.time_ns; });
  for (Incident& incident : incidents) {
    const auto* caught = std::get_if<CaughtThread>(&incident.subject);
    for (state::Identity& identity : glances) {
      identity.set_time_ns(incident.time_ns);
      if (caught != nullptr && identity.pid() == caught->pid)
        means_.inspector.identify_if_current({identity});
    }
    note_freeze(incident);
    offer(std::move(incident));
  }
  give_up(read, means_.state.persist());
}

}  // namespace itrace
