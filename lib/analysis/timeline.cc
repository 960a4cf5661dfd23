// What one thread did before a trigger, and what the others were doing at it.
#include <algorithm>

#include "lib/analysis/activities.h"
#include "lib/analysis/sections.h"
#include "lib/analysis/wait_words.h"

namespace itrace::analysis {
namespace {

// A wait gets a line of its own if it is this part of the timeline, or this long.
constexpr Time kNotableShare = 50;
constexpr Time kNotableWait = 5'000'000;
// Preemption on a busy machine comes in many short turns, which would crowd out the rest.
constexpr Time kNotablePreemption = 20'000'000;
constexpr std::size_t kWaitLines = 5;
constexpr std::size_t kWaitLinesInFull = 50;
// A crash's timeline starts no more than this many samples back, so its cost has a limit.
constexpr std::size_t kLatestSamples = 2000;
constexpr std::size_t kShortestStreak = 3;
constexpr std::size_t kStreakShare = 12;
constexpr std::size_t kOtherThreads = 10;
constexpr std::size_t kOtherThreadsInFull = 1000;

Report::TimeSpent time_spent(const Inquiry& inquiry, const Thread& thread, Span span) {
  Time blocked = 0;
  Time preempted = 0;
  for (const Wait& wait : inquiry.schedule().waits(thread, span)) {
    (wait.for_cpu() ? preempted : blocked) += wait.span.length();
  }
  const Time running = inquiry.schedule().cpu_time(thread, span);
  Report::TimeSpent out;
  out.set_running_ns(running);
  out.set_blocked_ns(blocked);
  out.set_preempted_ns(preempted);
  out.set_unrecorded_ns(span.length() - std::min(span.length(), running + blocked + preempted));
  return out;
}

Time notable_length(Span span) { return std::min(span.length() / kNotableShare, kNotableWait); }

// By time. One without a thread is a stretch of which nothing is known.
std::vector<Wait> notable_waits(const Inquiry& inquiry, const Thread& thread, Span span,
                                Focus focus) {
  std::vector<Wait> waits = inquiry.schedule().waits(thread, span);
  for (const Span hole : inquiry.schedule().holes(thread, span)) waits.push_back({hole});
  std::erase_if(waits, [&](const Wait& wait) {
    if (wait.for_cpu()) {
      return wait.span.length() < std::min(span.length() / 10, kNotablePreemption);
    }
    return wait.span.length() < notable_length(span);
  });
  std::stable_sort(waits.begin(), waits.end(), [&](const Wait& a, const Wait& b) {
    return focus == Focus::kLatest ? a.span.start > b.span.start
                                   : a.span.length() > b.span.length();
  });
  waits.resize(std::min(waits.size(), inquiry.full() ? kWaitLinesInFull : kWaitLines));
  std::sort(waits.begin(), waits.end(),
            [](const Wait& a, const Wait& b) { return a.span.start < b.span.start; });
  return waits;
}

// The innermost function that is the program's own.
const void* own_function(Inquiry& inquiry, const Sample& sample) {
  for (const decode::StackFrame& frame : inquiry.unwinder().unwind_user(sample).frames) {
    if (!inquiry.stacks().is_runtime(frame)) return frame.identity();
  }
  return nullptr;
}

void describe_unknown(const Thread& thread, Span span, Report::Activity& out) {
  describe(thread, *out.mutable_thread());
  out.set_state("unknown");
  out.set_start_ns(span.start);
  out.set_duration_ns(span.length());
}

bool is_mostly_unknown(const Schedule& schedule, const Thread& thread, Span span) {
  Time unknown = 0;
  for (const Span hole : schedule.holes(thread, span)) unknown += hole.length();
  return unknown > span.length() / 2;
}

// Cuts `span` around each long streak of samples in one function, and before the last streak.
void add_running(Inquiry& inquiry, const Thread& thread, Span span, bool ends_timeline,
                 Report& report) {
  if (span.length() == 0) return;
  const auto samples = inquiry.schedule().samples(thread, span);
  std::vector<const void*> functions;
  for (const Sample* sample : samples) functions.push_back(own_function(inquiry, *sample));

  const auto add_line = [&](Span part) {
    Report::Activity& line = *report.add_timeline();
    describe_running(inquiry, thread, part, line);
    *line.mutable_time_spent() = time_spent(inquiry, thread, part);
    if (is_mostly_unknown(inquiry.schedule(), thread, part)) line.set_state("unknown");
  };
  const std::size_t enough = std::max(kShortestStreak, samples.size() / kStreakShare);
  std::size_t line_start = 0;
  const auto cut_before = [&](std::size_t index) {
    // A stray sample or two between streaks is not worth a line.
    if (index < line_start + kShortestStreak || index == samples.size()) return;
    const Time time = samples[index - 1]->time / 2 + samples[index]->time / 2;
    add_line({span.start, time});
    span.start = time;
    line_start = index;
  };
  const void* line_function = nullptr;
  for (std::size_t first = 0, end = 0; first < samples.size(); first = end) {
    while (end < samples.size() && functions[end] == functions[first]) ++end;
    if (end - first < enough && !(ends_timeline && end == samples.size())) continue;
    if (functions[first] != std::exchange(line_function, functions[first])) cut_before(first);
  }
  add_line(span);
}

// Its last run that began by `time`, or null.
const Run* latest_run(const Schedule& schedule, const Thread& thread, Time time) {
  const auto runs = schedule.runs(thread, {0, time});
  return runs.empty() ? nullptr : runs.back();
}

void describe_thread(Inquiry& inquiry, const Thread& thread, const Run* run, Time time,
                     Report::Activity& out) {
  const Schedule& schedule = inquiry.schedule();
  const auto set = [&](const char* state, Time start, bool began_earlier) {
    out.set_state(state);
    out.set_start_ns(start);
    out.set_duration_ns(time - start);
    out.set_ongoing(true);
    out.set_began_earlier(began_earlier);
  };
  describe(thread, *out.mutable_thread());
  out.set_state("unknown");
  const std::optional<Time> since = schedule.recorded_since(time);
  const Sample* sample = schedule.sample_at(thread, time);
  const Time left = run != nullptr ? run->end : thread.start;
  const Wait* wait = schedule.wait_at(thread, time);
  if (wait != nullptr && (schedule.log().has_wakings() || wait->note != nullptr)) {
    // What ended it came later, and was the process's death as often as not.
    Wait so_far = *wait;
    so_far.span.end = time;
    so_far.ongoing = true;
    so_far.waking.reset();
    describe_state(inquiry.recording(), so_far, out);
  } else if (run != nullptr && run->end >= time) {
    set("running", run->start, !run->switched_in);
    out.set_cpu(run->cpu);
  } else if (sample != nullptr && sample->time > left) {
    set("running", sample->time, true);
    out.set_cpu(sample->cpu);
  } else if (since && schedule.samples(thread, {std::max(left + 1, *since), time}).empty()) {
    // It has not been on a CPU. Only the switch that took it off says why.
    if (run == nullptr) {
      set("unknown", std::max(left, *since), true);
    } else if (run->switched_out) {
      set(run->preempted ? "preempted" : "blocked", std::max(left, *since), left < *since);
      out.set_cpu(run->cpu);
    }
  }
  // Only a thread that was asleep has a kernel stack.
  const Sample* last = inquiry.last_sample(thread);
  if (last != nullptr && last->time == time && !last->callchain.empty() && out.state() == "unknown")
    out.set_state("blocked");
  locate(inquiry, thread, time, *out.mutable_stack());
}

}  // namespace

void add_timeline(Inquiry& inquiry, const Thread& thread, Span span, Focus focus, Report& report) {
  const auto samples = inquiry.schedule().samples(thread, span);
  const auto runs = inquiry.schedule().runs(thread, span);
  if (samples.empty() && runs.empty() && focus == Focus::kLatest) return;
  const Time first = std::min(samples.empty() ? span.end : samples.front()->time,
                              runs.empty() ? span.end : runs.front()->start);
  if (focus == Focus::kLatest) span.start = std::max(span.start, first);
  if (focus == Focus::kLatest && samples.size() > kLatestSamples) {
    span.start = samples[samples.size() - kLatestSamples]->time;
  }
  const Time notable = notable_length(span);
  for (const Wait& wait : notable_waits(inquiry, thread, span, focus)) {
    const Span between{span.start, wait.span.start};
    if (between.length() >= notable || !inquiry.schedule().samples(thread, between).empty()) {
      add_running(inquiry, thread, between, false, report);
    }
    if (wait.thread != nullptr) {
      describe_wait(inquiry, wait, *report.add_timeline());
    } else {
      describe_unknown(thread, wait.span, *report.add_timeline());
    }
    span.start = wait.span.end;
  }
  add_running(inquiry, thread, span, focus == Focus::kLatest, report);
}

void add_time_spent(const Inquiry& inquiry, const Thread& thread, Span span, Report& report) {
  *report.mutable_time_spent() = time_spent(inquiry, thread, span);
}

void add_other_threads(Inquiry& inquiry, const Thread& thread, Time time, Report& report) {
  struct Other {
    const Thread* thread;
    const Run* run;
    bool stranger;
    Time last_ran;
  };
  std::vector<Other> others;
  for (const Thread& other : inquiry.recording().threads) {
    if (&other == &thread || other.tid <= 0 || other.start > time || other.end < time ||
        !inquiry.filter().wants(other)) {
      continue;
    }
    const Run* run = latest_run(inquiry.schedule(), other, time);
    const bool stranger = other.process != thread.process;
    if (stranger && (run == nullptr || run->end < time)) continue;
    others.push_back({&other, run, stranger, run != nullptr ? std::min(run->end, time) : 0});
  }
  std::stable_sort(others.begin(), others.end(), [](const Other& a, const Other& b) {
    return a.stranger != b.stranger ? b.stranger : a.last_ran > b.last_ran;
  });
  const std::size_t listed =
      std::min(others.size(), inquiry.full() ? kOtherThreadsInFull : kOtherThreads);
  for (const Other& other : std::span{others}.first(listed)) {
    describe_thread(inquiry, *other.thread, other.run, time, *report.add_other_threads());
  }
  report.set_unlisted_threads(static_cast<std::uint32_t>(others.size() - listed));
}

}  // namespace itrace::analysis
