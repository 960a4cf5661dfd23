#include "lib/analysis/wait_log.h"

namespace itrace::analysis {
namespace {

// One moment may have been stamped by perf and by BPF.
constexpr Time kSameMoment = 500'000;

Time distance(Time a, Time b) { return std::max(a, b) - std::min(a, b); }

// The item whose time is nearest, if it is the same moment.
template <typename Items, typename TimeOf>
auto* nearest(Items& items, Time time, TimeOf time_of) {
  auto next = std::partition_point(items.begin(), items.end(),
                                   [&](const auto& item) { return time_of(item) < time; });
  if (next != items.begin() &&
      (next == items.end() || time - time_of(*std::prev(next)) < time_of(*next) - time))
    --next;
  return next != items.end() && distance(time_of(*next), time) < kSameMoment ? &*next : nullptr;
}

template <typename Item>
void sort_by_time(std::vector<Item>& items) {
  std::stable_sort(items.begin(), items.end(),
                   [](const Item& a, const Item& b) { return a.time < b.time; });
}

const Sample* sample_of(const decode::Recording& recording, std::int32_t tid, Time time) {
  const auto& samples = recording.wait_samples;
  auto sample = std::partition_point(samples.begin(), samples.end(),
                                     [&](const Sample& each) { return each.time < time; });
  for (; sample != samples.end() && sample->time == time; ++sample) {
    if (sample->thread->tid == tid) return &*sample;
  }
  return nullptr;
}

bool share_cgroup(const Thread& a, const Thread& b) {
  return a.process == b.process ||
         (a.process->cgroup.size() > 1 && a.process->cgroup == b.process->cgroup);
}

// The blocked part of a note's wait, which must have begun.
Wait wait_of(const Thread& thread, const WaitNote& note, Time unknown_start) {
  const Details::Wait& facts = *note.facts;
  Wait wait{{facts.start_ns() != 0 ? facts.start_ns() : unknown_start,
             facts.ongoing() ? decode::kForever : facts.woken_ns()},
            &thread,
            facts.state()};
  wait.began_earlier = facts.start_ns() == 0;
  wait.note = &note;
  if (wait.for_cpu()) wait.span.start = std::max(wait.span.start, facts.woken_ns());
  if (!facts.ongoing())
    wait.waking = {facts.woken_ns(), facts.cause(), facts.waker_pid(), facts.waker_tid(),
                   facts.place()};
  return wait;
}

// The rings are copied one by one, and the threads looked at after that, so a note may know of a
// waking that the switches lack. This gives its wait that end.
Wait* end_by_note(std::vector<Wait>& waits, const Wait& told) {
  const Details::Wait& facts = told.facts();
  const auto wait = std::partition_point(waits.begin(), waits.end(), [&](const Wait& each) {
    return each.span.end < facts.woken_ns();
  });
  if (wait == waits.end() || wait->waking || wait->for_cpu()) return nullptr;
  const Time begun = wait->span.start + kSameMoment;
  if (facts.start_ns() >= begun || facts.woken_ns() <= begun) return nullptr;
  if (wait->span.end == decode::kForever) wait->span.end = facts.woken_ns();
  wait->waking = told.waking;
  wait->note = told.note;
  return &*wait;
}

// A note tells of a wait that the switches know, or of one beyond them, or of neither.
struct Match {
  Wait* same = nullptr;
  bool is_new = false;
};

bool follows(const Wait& told, const std::vector<Wait>& waits) {
  return told.span.start != 0 && (waits.empty() || told.span.start >= waits.back().span.end);
}

Match match_ended(std::vector<Wait>& waits, const std::vector<Wait*>& woken, const Wait& told,
                  Span known, Time not_seen_since) {
  Wait* const* found =
      nearest(woken, told.facts().woken_ns(), [](const Wait* wait) { return wait->span.end; });
  if (Wait* same = found != nullptr ? *found : end_by_note(waits, told)) return {same};
  const bool before = !told.began_earlier && (known.length() == 0 || told.span.end <= known.start);
  return {nullptr, before || (follows(told, waits) && told.span.end > not_seen_since)};
}

Match match_ongoing(std::vector<Wait>& waits, const Wait& told) {
  // A thread that has been woken has the stack of its wait until it gets a CPU.
  if (told.for_cpu()) end_by_note(waits, told);
  if (waits.empty() || waits.back().span.end != decode::kForever)
    return {nullptr, follows(told, waits)};
  // It may have gone on, and stopped again, since the rings were copied.
  Wait& last = waits.back();
  const bool is_same =
      told.span.start < last.span.start + kSameMoment && told.for_cpu() == last.for_cpu();
  return {is_same ? &last : nullptr};
}

}  // namespace

WaitLog::WaitLog(const decode::Recording& recording) : threads_(recording.threads.size()) {
  if (!recording.details) return;
  has_wakings_ = recording.details->has_wakings();
  const Details::Wakings& wakings = recording.details->wakings();
  const int count =
      std::min({wakings.time_ns_size(), wakings.tid_size(), wakings.cause_size(),
                wakings.waker_pid_size(), wakings.waker_tid_size(), wakings.place_size()});
  for (int at = 0; at < count; ++at) {
    if (const Thread* thread = recording.thread_at(wakings.tid(at), wakings.time_ns(at)))
      threads_[thread->index].wakings.push_back({wakings.time_ns(at), wakings.cause(at),
                                                 wakings.waker_pid(at), wakings.waker_tid(at),
                                                 wakings.place(at)});
  }
  const Details::Departures& departures = recording.details->departures();
  for (int at = 0;
       at < std::min({departures.time_ns_size(), departures.tid_size(), departures.state_size()});
       ++at) {
    const Departure departure{departures.time_ns(at), departures.state(at),
                              recording.thread_at(departures.tid(at), departures.time_ns(at))};
    if (departure.thread == nullptr) continue;
    threads_[departure.thread->index].departures.push_back(departure);
    if (departure.state == Details::THROTTLED) throttlings_.push_back(departure);
  }
  sort_by_time(throttlings_);
  for (PerThread& thread : threads_) {
    sort_by_time(thread.wakings);
    sort_by_time(thread.departures);
  }
  read_notes(recording);
}

void WaitLog::read_notes(const decode::Recording& recording) {
  for (const Details::Wait& facts : recording.details->waits()) {
    if (const Thread* thread = recording.thread_at(facts.tid(), facts.time_ns())) {
      threads_[thread->index].notes.push_back(
          {&facts, sample_of(recording, facts.tid(), facts.time_ns()),
           sample_of(recording, facts.waker_tid(), facts.waker_time_ns())});
    }
  }
  for (const Thread& thread : recording.threads) {
    std::vector<WaitNote>& notes = threads_[thread.index].notes;
    std::sort(notes.begin(), notes.end(), [](const WaitNote& a, const WaitNote& b) {
      return a.facts->time_ns() < b.facts->time_ns();
    });
    for (const WaitNote& note : notes) {
      if (note.sample != nullptr && note.facts->place() != 0)
        by_place_[{thread.process, note.facts->place()}] = &note;
    }
  }
}

const WaitNote* WaitLog::last_note(const Thread& thread) const {
  const std::vector<WaitNote>& notes = threads_[thread.index].notes;
  return !notes.empty() && notes.back().facts->ongoing() ? &notes.back() : nullptr;
}

std::optional<Details::State> WaitLog::departure_near(const Thread& thread, Time time) const {
  const Departure* found = nearest(threads_[thread.index].departures, time,
                                   [](const Departure& each) { return each.time; });
  // With PT the switch has perf's time, which is a little later. Nothing else is that near.
  constexpr Time kSameSwitch = 50'000;
  return found != nullptr && distance(found->time, time) < kSameSwitch ? std::optional{found->state}
                                                                       : std::nullopt;
}

// Only the thread that was running leaves its CPU as throttled. Those in the queue behind it are
// too.
void WaitLog::add_runnable(Wait wait, std::vector<Wait>& waits) const {
  wait.state = departure_near(*wait.thread, wait.span.start) == Details::THROTTLED
                   ? Details::THROTTLED
                   : Details::RUNNABLE;
  auto next =
      std::partition_point(throttlings_.begin(), throttlings_.end(),
                           [&](const Departure& each) { return each.time <= wait.span.start; });
  for (;
       wait.state == Details::RUNNABLE && next != throttlings_.end() && next->time < wait.span.end;
       ++next) {
    if (!share_cgroup(*next->thread, *wait.thread)) continue;
    waits.emplace_back(wait).span.end = next->time;
    wait.span.start = next->time;
    wait.state = Details::THROTTLED;
  }
  waits.push_back(wait);
}

void WaitLog::split(const Thread& thread, const Run* before, const Run* after, Span span,
                    std::vector<Wait>& waits) const {
  Wait wait{span, &thread};
  if (before != nullptr) wait.cpu = before->cpu;
  if (before != nullptr && before->preempted) return add_runnable(wait, waits);
  const std::span<const Waking> all = wakings(thread);
  const auto next = std::partition_point(
      all.begin(), all.end(), [&](const Waking& each) { return each.time < span.start; });
  const bool inside = next != all.end() && next->time <= span.end;
  // It may be woken while it is still on its way off the CPU.
  const bool early = !inside && before != nullptr && after != nullptr && next != all.begin() &&
                     std::prev(next)->time >= before->start;
  if (before == nullptr && !inside) return;
  if (!early) {
    Wait& blocked = waits.emplace_back(wait);
    if (const auto state = departure_near(thread, span.start); state && state != Details::THROTTLED)
      blocked.state = *state;
    blocked.began_earlier = before == nullptr;
    if (!inside) return;
    blocked.waking = *next;
    blocked.span.end = wait.span.start = next->time;
  }
  wait.woken = true;
  if (after != nullptr) wait.cpu = after->cpu;
  add_runnable(wait, waits);
}

void WaitLog::annotate(const Thread& thread, Span known, Time not_seen_since,
                       std::vector<Wait>& waits) const {
  std::vector<Wait*> woken;
  for (Wait& wait : waits) {
    if (wait.waking) woken.push_back(&wait);
  }
  std::vector<Wait> more;
  for (const WaitNote& note : threads_[thread.index].notes) {
    const Details::Wait& facts = *note.facts;
    Wait told = wait_of(thread, note, std::min(not_seen_since, facts.time_ns()));
    if (facts.state() == Details::RUNNING) continue;
    // A timeout is no cause if the thread then waited again, which it is too late to see.
    if (facts.cause() == Details::TIMER && told.span.end > not_seen_since) told.waking.reset();
    const auto [same, is_new] = facts.ongoing()
                                    ? match_ongoing(waits, told)
                                    : match_ended(waits, woken, told, known, not_seen_since);
    if (is_new) more.push_back(told);
    if (same == nullptr) continue;
    same->note = &note;
    if (!same->for_cpu()) same->state = told.state;
    if (same->began_earlier && !told.began_earlier) {
      same->span.start = told.span.start;
      same->began_earlier = false;
    }
  }
  for (Wait* wait : woken) {
    const auto similar = by_place_.find({thread.process, wait->waking.value_or(Waking{}).place});
    if (wait->note != nullptr || similar == by_place_.end()) continue;
    wait->note = similar->second;
    wait->note_is_similar = true;
  }
  waits.insert(waits.end(), more.begin(), more.end());
  std::stable_sort(waits.begin(), waits.end(),
                   [](const Wait& a, const Wait& b) { return a.span.end < b.span.end; });
  for (std::size_t index = 1; index < waits.size(); ++index)
    waits[index].span.start = std::max(waits[index].span.start, waits[index - 1].span.end);
}

}  // namespace itrace::analysis
