#include "lib/analysis/delays.h"

#include <tuple>
#include "lib/analysis/wait_words.h"

namespace itrace::analysis {
namespace {

// A thread that is back in the same wait this soon has only checked its clock.
constexpr Time kBriefRun = 2'000'000;

std::uint32_t place_of(const Wait& wait) {
  return wait.waking ? wait.waking->place : wait.facts().place();
}

bool is_present(const Thread* thread) { return thread != nullptr && !thread->process->omitted; }

// The thread that `waiter` woke last before it began to wait, or else the one that works most.
Culprit choose_holder(const decode::Recording& recording, const Schedule& schedule,
                      const Wait& wait) {
  const Details::Wait& facts = wait.facts();
  const auto& pids = facts.holder_pids();
  std::tuple<bool, Time, Time, Time, bool> best_score;
  const Thread* best = nullptr;
  int candidates = 0;
  for (const Thread& thread : recording.threads) {
    if (&thread == wait.thread || thread.end != decode::kForever || !is_present(&thread) ||
        std::count(pids.begin(), pids.end(), thread.process->pid) == 0)
      continue;
    Time woken = 0;
    for (const Waking& waking : schedule.log().wakings(thread)) {
      if (waking.tid == wait.thread->tid && waking.time + 10 * kBriefRun > wait.span.start)
        woken = waking.time;
    }
    const Time busy = schedule.cpu_time(thread, wait.span);
    const std::tuple score{
        thread.process != wait.thread->process, woken, busy > wait.span.length() / 10 ? busy : 0,
        schedule.cpu_time(thread, {0, decode::kForever}), thread.tid == thread.process->pid};
    if (++candidates == 1 || score > best_score)
      std::tie(best, best_score) = std::pair{&thread, score};
  }
  if (facts.object() == Details::Wait::FILE_LOCK)
    return {best, candidates == 1 ? "certain" : "possible", "its process holds the lock"};
  const bool alone = candidates == 1 || std::get<1>(best_score) != 0;
  return {best, alone ? "likely" : "possible",
          facts.unaccepted() ? "its process has yet to accept the connection"
                             : "its process has the other end"};
}

// The youngest.
Culprit choose_child(const decode::Recording& recording, const Thread& parent) {
  Culprit culprit;
  for (const Thread& thread : recording.threads) {
    if (thread.end == decode::kForever && thread.tid == thread.process->pid &&
        is_present(&thread) && thread.process->parent_pid == parent.process->pid &&
        thread.process->end == decode::kForever)
      culprit = {&thread, culprit.thread == nullptr ? "likely" : "possible",
                 "it is a child that has yet to end"};
  }
  return culprit;
}

}  // namespace

std::vector<Delay> delays_of(const Schedule& schedule, const Thread& thread,
                             std::span<const Span> spans) {
  std::map<std::tuple<Details::State, std::uint32_t, int, std::int32_t>, Delay> groups;
  for (const Span span : spans) {
    const std::vector<Wait> waits = schedule.waits(thread, span);
    const Wait* later = nullptr;
    const Wait* last = nullptr;  // Of those that have followed each other at one place.
    for (auto wait = waits.rbegin(); wait != waits.rend(); ++wait) {
      if (!wait->for_cpu()) {
        const bool timed_out = wait->waking && wait->waking->cause == Details::TIMER;
        if (later == nullptr || !timed_out || place_of(*wait) == 0 ||
            place_of(*wait) != place_of(*later) ||
            schedule.cpu_time(thread, {wait->span.end, later->span.start}) > kBriefRun)
          last = &*wait;
        later = &*wait;
      }
      const Wait& ender = wait->for_cpu() ? *wait : *last;
      Delay& delay =
          groups[{wait->state, wait->for_cpu() ? 0 : place_of(ender),
                  ender.waking ? ender.waking->cause : -1, ender.waking ? ender.waking->tid : 0}];
      const auto rank = [](const Wait& each) {
        return std::pair{each.note != nullptr && !each.note_is_similar, each.span.length()};
      };
      if (delay.spans.empty() || rank(ender) > rank(delay.example)) delay.example = ender;
      delay.spans.push_back(wait->span);
      delay.total += wait->span.length();
    }
  }
  std::vector<Delay> delays;
  delays.reserve(groups.size());
  for (auto& entry : groups) delays.push_back(std::move(entry.second));
  std::stable_sort(delays.begin(), delays.end(),
                   [](const Delay& a, const Delay& b) { return a.total > b.total; });
  return delays;
}

Culprit culprit_of(const decode::Recording& recording, const Schedule& schedule, const Wait& wait) {
  const Details::Wait& facts = wait.facts();
  const auto present = [&](std::int32_t tid, Time time) {
    const Thread* thread = recording.thread_at(tid, time);
    return is_present(thread) ? thread : nullptr;
  };
  if (wait.for_cpu() || wait.state == Details::IO) return {};
  if (facts.object() == Details::Wait::INTERPRETER_LOCK) {
    // A thread that wants it asks again every few milliseconds.
    if (wait.waking && wait.waking->tid != 0)
      return {present(wait.waking->tid, wait.waking->time), "likely", "it released the GIL"};
    if (facts.owner_tid() != 0)
      return {present(facts.owner_tid(), facts.time_ns()),
              wait.note_is_similar ? "possible" : "certain", "it held the GIL"};
  }
  if (wait.waking) {
    if (wait.waking->tid == 0) return {};
    const Thread* waker = present(wait.waking->tid, wait.waking->time);
    if (wait.waking->cause == Details::LOCAL_PACKET)
      return {waker, "likely", "its packet ended the wait"};
    if (facts.is_lock())
      return {waker, "likely", "it released the lock, which others may have held before"};
    return {waker, "certain", "it ended the wait"};
  }
  if (facts.owner_tid() != 0)
    return {present(facts.owner_tid(), facts.time_ns()), "certain",
            facts.joins() ? "it has yet to end" : "it holds the lock"};
  if (!facts.holder_pids().empty()) return choose_holder(recording, schedule, wait);
  const std::string call = facts.has_system_call() ? system_call_name(facts.system_call()) : "";
  return call == "wait4" || call == "waitid" || call == "vfork"
             ? choose_child(recording, *wait.thread)
             : Culprit{};
}

}  // namespace itrace::analysis
