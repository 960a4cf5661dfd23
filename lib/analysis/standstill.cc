// The threads as they were when the snapshot was taken: deadlocks, and groups with the same stack.
#include <map>
#include <set>

#include "lib/analysis/activities.h"
#include "lib/analysis/sections.h"
#include "lib/analysis/wait_words.h"

namespace itrace::analysis {
namespace {

constexpr std::size_t kMostDeadlocks = 8;
constexpr std::size_t kGroups = 12;
constexpr std::size_t kGroupsInFull = 1000;

void describe_note(Inquiry& inquiry, const Thread& thread, const WaitNote& note,
                   Report::Activity& out) {
  const Details::Wait& facts = *note.facts;
  if (facts.state() == Details::RUNNING) {
    describe(thread, *out.mutable_thread());
    out.set_state("running");
    out.set_start_ns(facts.time_ns());
    return locate(inquiry, thread, facts.time_ns(), *out.mutable_stack());
  }
  const Wait* recorded = inquiry.schedule().wait_at(thread, facts.time_ns());
  Wait wait{{facts.start_ns() != 0 ? facts.start_ns() : facts.time_ns()}, &thread, facts.state()};
  wait.note = &note;
  wait.began_earlier = facts.start_ns() == 0;
  if (recorded != nullptr && recorded->note == &note) wait = *recorded;
  wait.span.end = facts.time_ns();
  wait.ongoing = true;
  describe_state(inquiry.recording(), wait, out);
  if (note.sample != nullptr)
    inquiry.stacks().describe_waiting_stack(*note.sample, wait.uninterruptible(),
                                            *out.mutable_stack());
}

// For each thread that cannot go on until one other does, that one. The threads were looked at one
// after another, so only those count that were in their wait before the first look.
std::map<const Thread*, const Thread*> find_dependencies(const Inquiry& inquiry) {
  const decode::Recording& recording = inquiry.recording();
  std::map<const Thread*, const Details::Wait*> notes;
  std::multimap<std::int32_t, const Thread*> by_pid;
  Time first_look = decode::kForever;
  for (const Thread& thread : recording.threads) {
    const WaitNote* note = inquiry.schedule().log().last_note(thread);
    if (note == nullptr) continue;
    notes[&thread] = note->facts;
    by_pid.emplace(thread.process->pid, &thread);
    first_look = std::min(first_look, note->facts->time_ns());
  }
  std::map<const Thread*, const Thread*> needs;
  for (const auto& [thread, facts] : notes) {
    if (facts->has_timeout() || facts->start_ns() > first_look || facts->woken_ns() != 0) continue;
    if (facts->owner_tid() != 0)
      needs[thread] = recording.thread_at(facts->owner_tid(), facts->time_ns());
    if (facts->object() != Details::Wait::FILE_LOCK || facts->holder_pids_size() != 1) continue;
    // Any thread of a process can release its lock, so the holder's others must be stuck too.
    const Thread* holder = nullptr;
    bool all_stuck = true;
    for (auto [other, end] = by_pid.equal_range(facts->holder_pids(0)); other != end; ++other) {
      const Details::Wait& theirs = *notes.at(other->second);
      all_stuck &= theirs.is_lock() || theirs.joins();
      if (holder == nullptr || theirs.object() == Details::Wait::FILE_LOCK) holder = other->second;
    }
    if (all_stuck) needs[thread] = holder;
  }
  return needs;
}

}  // namespace

void add_deadlocks(Inquiry& inquiry, Report& report) {
  const std::map<const Thread*, const Thread*> needs = find_dependencies(inquiry);
  std::set<const Thread*> seen;
  for (const Thread& start : inquiry.recording().threads) {
    if (!inquiry.filter().wants(start) ||
        static_cast<std::size_t>(report.deadlocks_size()) == kMostDeadlocks)
      continue;
    std::vector<const Thread*> walk;
    const Thread* thread = &start;
    for (; needs.contains(thread) && seen.insert(thread).second; thread = needs.at(thread))
      walk.push_back(thread);
    auto member = std::find(walk.begin(), walk.end(), thread);
    if (member == walk.end()) continue;
    report.set_cause("deadlock");
    for (Report::Deadlock& deadlock = *report.add_deadlocks(); member != walk.end(); ++member) {
      Report::Link& link = *deadlock.add_links();
      const WaitNote& note = *inquiry.schedule().log().last_note(**member);
      describe_note(inquiry, **member, note, *link.mutable_activity());
      describe(*needs.at(*member), *link.mutable_activity()->mutable_waited_for());
      link.set_waits(1);
      link.set_certainty("certain");
      link.set_basis(note.facts->joins() ? "it has yet to end" : "it holds the lock");
    }
  }
}

void add_thread_groups(Inquiry& inquiry, const decode::Process* process, Report& report) {
  const WaitLog& log = inquiry.schedule().log();
  std::map<std::tuple<std::string_view, Details::State, std::vector<const void*>>,
           std::vector<const Thread*>>
      alike;
  for (const Thread& thread : inquiry.recording().threads) {
    const WaitNote* note = log.last_note(thread);
    if (note == nullptr || !inquiry.filter().wants(thread) ||
        (process != nullptr && thread.process != process))
      continue;
    std::vector<const void*> functions;
    if (note->sample == nullptr) {
      functions.push_back(&thread);
    } else {
      for (const decode::StackFrame& frame : inquiry.unwinder().unwind_user(*note->sample).frames)
        functions.push_back(frame.identity());
    }
    alike[{thread.process->comm, note->facts->state(), std::move(functions)}].push_back(&thread);
  }
  std::vector<std::vector<const Thread*>> groups;
  for (auto& entry : alike) {
    std::stable_sort(
        entry.second.begin(), entry.second.end(), [&](const Thread* a, const Thread* b) {
          return log.last_note(*a)->facts->start_ns() < log.last_note(*b)->facts->start_ns();
        });
    groups.push_back(std::move(entry.second));
  }
  // Those that want to go on come before those that may be idle.
  const auto rank = [&](const std::vector<const Thread*>& group) {
    const Details::Wait& facts = *log.last_note(*group.front())->facts;
    return std::tuple{facts.state() != Details::ASLEEP || facts.is_lock(), group.size(),
                      -group.front()->tid};
  };
  std::sort(groups.begin(), groups.end(),
            [&](const auto& a, const auto& b) { return rank(a) > rank(b); });
  for (const std::vector<const Thread*>& group : groups) {
    if (static_cast<std::size_t>(report.thread_groups_size()) ==
        (inquiry.full() ? kGroupsInFull : kGroups)) {
      report.set_unlisted_threads(report.unlisted_threads() +
                                  static_cast<std::uint32_t>(group.size()));
      continue;
    }
    Report::ThreadGroup& out = *report.add_thread_groups();
    describe_note(inquiry, *group.front(), *log.last_note(*group.front()), *out.mutable_activity());
    for (const Thread* thread : group) describe(*thread, *out.add_threads());
  }
}

}  // namespace itrace::analysis
