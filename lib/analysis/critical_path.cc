// Follows a wait to its cause: the time in which a thread was blocked goes to whoever ended that,
// and so on, until a thread was running or waited for something that is no thread.
#include <set>

#include "lib/analysis/activities.h"
#include "lib/analysis/delays.h"
#include "lib/analysis/sections.h"
#include "lib/analysis/wait_words.h"

namespace itrace::analysis {
namespace {

constexpr std::size_t kLongestPath = 8;
constexpr std::size_t kMostSpans = 1000;
constexpr Time kNoticeable = 10'000'000;
// So many waits that may or may not matter are followed to find out.
constexpr std::size_t kCloserLooks = 32;

struct Step {
  const Thread* thread = nullptr;
  std::vector<Span> spans;     // The time that the step before has left to explain.
  std::optional<Delay> delay;  // Without one, it was running or is unknown.
  Time running = 0;
  Culprit culprit;
};

struct Path {
  std::vector<Step> steps;
  std::string_view cause = "unknown";
};

Time total_of(const std::vector<Span>& spans) {
  Time total = 0;
  for (const Span span : spans) total += span.length();
  return total;
}

bool is_kernel_thread(const Thread& thread) {
  return thread.process->spaces.empty() && !thread.process->omitted;
}

std::string_view cause_of(const Wait& wait) {
  if (wait.for_cpu()) return wait.state == Details::THROTTLED ? "throttling" : "cpu";
  if (wait.state == Details::IO) return "disk";
  if (wait.state == Details::STOPPED) return "stopped";
  const Details::Wait& facts = wait.facts();
  if (!wait.waking) {
    if (facts.has_system_call() && system_call_name(facts.system_call()).ends_with("nanosleep"))
      return "timer";
    const bool is_remote = facts.object() == Details::Wait::SOCKET && !facts.name().empty() &&
                           facts.holder_pids().empty();
    return is_remote ? "network" : "unknown";
  }
  switch (wait.waking->cause) {
    case Details::TIMER:
      return "timer";
    case Details::IO_COMPLETION:
      return "disk";
    case Details::NETWORK:
      return "network";
    case Details::INTERRUPT:
      return "interrupt";
    default:
      return "unknown";
  }
}

Step step_of(const Inquiry& inquiry, const Thread& thread, std::vector<Span> spans) {
  Step step{&thread, std::move(spans), {}, 0, {}};
  const Schedule& schedule = inquiry.schedule();
  std::vector<Delay> delays = delays_of(schedule, thread, step.spans);
  Time known = 0;
  for (const Delay& delay : delays) known += delay.total;
  for (const Span span : step.spans) step.running += schedule.cpu_time(thread, span);
  // A thread that was started for the job has no earlier time.
  Time lived = 0;
  for (const Span span : step.spans) lived += span.within({thread.start, thread.end}).length();
  if (2 * (known + step.running) < lived) {
    step.running = 0;
  } else if (!delays.empty() && delays.front().total > step.running) {
    step.delay = std::move(delays.front());
  }
  return step;
}

Path follow(const Inquiry& inquiry, Step first) {
  Path path{{std::move(first)}};
  std::set<const Thread*> seen;
  while (true) {
    Step& step = path.steps.back();
    if (!step.delay) {
      if (step.running != 0) path.cause = "computing";
      return path;
    }
    const Wait& wait = step.delay->example;
    seen.insert(step.thread);
    step.culprit = culprit_of(inquiry.recording(), inquiry.schedule(), wait);
    path.cause = cause_of(wait);
    const Thread* next = step.culprit.thread;
    if (next == nullptr || seen.contains(next) || path.steps.size() == kLongestPath) return path;
    // The file system's own threads only pass on what the disk does.
    if (wait.uninterruptible() && wait.facts().object() == Details::Wait::FILE &&
        is_kernel_thread(*next)) {
      path.cause = "disk";
      return path;
    }
    std::vector<Span> spans = step.delay->spans;
    std::sort(spans.begin(), spans.end(), [](Span a, Span b) { return a.length() > b.length(); });
    spans.resize(std::min(spans.size(), kMostSpans));
    path.cause = "unknown";
    path.steps.push_back(step_of(inquiry, *next, std::move(spans)));
  }
}

void describe_step(Inquiry& inquiry, const Step& step, bool first, Report::Link& link) {
  Report::Activity& activity = *link.mutable_activity();
  if (!step.delay) {
    const auto busier = [&](Span a, Span b) {
      return inquiry.schedule().cpu_time(*step.thread, a) <
             inquiry.schedule().cpu_time(*step.thread, b);
    };
    describe_running(inquiry, *step.thread,
                     *std::max_element(step.spans.begin(), step.spans.end(), busier), activity);
    activity.set_cpu_ns(step.running);
    activity.set_duration_ns(step.running != 0 ? step.running : total_of(step.spans));
    if (step.running == 0) activity.set_state("unknown");
    return;
  }
  const Wait& wait = step.delay->example;
  describe_wait(inquiry, wait, activity);
  activity.set_duration_ns(step.delay->total);
  for (const Span span : step.delay->spans)
    activity.set_start_ns(std::min(activity.start_ns(), span.start));
  // One wait may reach over several of the waits that it explains.
  std::set<const Wait*> wholes;
  for (const Span span : step.delay->spans)
    wholes.insert(inquiry.schedule().wait_at(*step.thread, span.start));
  link.set_waits(static_cast<std::uint32_t>(wholes.size()));
  if (const Wait* whole = inquiry.schedule().wait_at(*step.thread, wait.span.start);
      !first && whole != nullptr && whole->waking)
    activity.set_ongoing(false);
  link.set_certainty(step.culprit.certainty);
  link.set_basis(wait.facts().owner_has_gone()
                     ? "the thread that the lock names as its owner has ended"
                     : step.culprit.basis);
  if (step.culprit.thread != nullptr) {
    describe(*step.culprit.thread, *activity.mutable_waited_for());
  } else if (*step.culprit.basis == '\0') {
    activity.clear_waited_for();
  } else if (!activity.has_waited_for()) {
    activity.mutable_waited_for()->set_pid(wait.facts().holder_pids(0));
  }
  if (wait.note != nullptr && !wait.note_is_similar && wait.note->waker_sample != nullptr)
    inquiry.stacks().describe_waiting_stack(*wait.note->waker_sample, false,
                                            *link.mutable_waker_stack());
}

void describe_path(Inquiry& inquiry, const Path& path, Report& report) {
  for (const Step& step : path.steps)
    describe_step(inquiry, step, &step == path.steps.data(), *report.add_critical_path());
  if (report.cause().empty()) report.set_cause(std::string{path.cause});
}

// Programs build their own locks out of signals, semaphores and condition variables.
bool is_in_a_lock(Inquiry& inquiry, const Wait& wait) {
  if (wait.note == nullptr || wait.note->sample == nullptr) return false;
  const auto& frames = inquiry.unwinder().unwind_user(*wait.note->sample).frames;
  return std::any_of(frames.begin(), frames.end(), [](const decode::StackFrame& frame) {
    const std::string name = frame.name();
    return name.starts_with("Lock") || name.ends_with("::lock") || name.ends_with("_lock") ||
           name.ends_with("LockAcquire");
  });
}

// Such as a thread of Go's scheduler, or of a pool in Python's library.
bool has_no_job(Inquiry& inquiry, const Wait& wait) {
  if (wait.note == nullptr || wait.note->sample == nullptr) return false;
  const decode::Stack& stack = inquiry.unwinder().unwind_user(*wait.note->sample);
  return stack.end == decode::Stack::End::kComplete &&
         (!wait.note->sample->user_stack.empty() || wait.note->sample->named != nullptr) &&
         !stack.frames.empty() &&
         std::ranges::all_of(stack.frames, [&](const decode::StackFrame& frame) {
           return inquiry.stacks().is_runtime(frame);
         });
}

// On any machine the longest waits are those of threads that have nothing to do. These never are.
double importance_of(const Inquiry& inquiry, const Delay& delay, Span span, bool focused) {
  const Wait& wait = delay.example;
  const Details::Wait& facts = wait.facts();
  if (wait.state == Details::RUNNABLE)
    return 4 * delay.total > inquiry.schedule().cpu_time(*wait.thread, span) ? 0.25 : 0;
  if (wait.state == Details::THROTTLED || wait.state == Details::IO) return 1;
  if (wait.uninterruptible()) return facts.object() == Details::Wait::FILE || focused ? 1 : 0.25;
  if (facts.is_lock())
    return wait.waking || focused || facts.owner_tid() != 0 || !facts.holder_pids().empty() ? 1 : 0;
  // Many a client keeps a request open for ever.
  return facts.is_client() && (focused || (wait.waking && !wait.began_earlier)) ? 1 : 0;
}

}  // namespace

void add_critical_path(Inquiry& inquiry, const Thread& thread, Span span, Report& report) {
  const Step first = step_of(inquiry, thread, {span});
  const bool says_why = inquiry.schedule().log().has_wakings() ||
                        (first.delay && first.delay->example.note != nullptr);
  if (says_why && (first.delay || first.running != 0))
    describe_path(inquiry, follow(inquiry, first), report);
}

void add_worst_wait(Inquiry& inquiry, Span span, Report& report) {
  const bool focused = inquiry.is_focused();
  std::optional<Step> worst;
  double worst_score = 0;
  std::vector<Step> doubtful;
  const auto consider = [&](const Step& step, double weight) {
    const double score = weight * static_cast<double>(total_of(step.spans));
    if (score > worst_score) std::tie(worst, worst_score) = std::pair{step, score};
  };
  for (const Thread& thread : inquiry.recording().threads) {
    if (thread.tid <= 0 || !inquiry.filter().wants(thread) || is_kernel_thread(thread)) continue;
    for (const Delay& delay : delays_of(inquiry.schedule(), thread, std::array{span})) {
      if (delay.total < kNoticeable) break;
      const Step step{&thread, delay.spans, delay, 0, {}};
      const double weight = importance_of(inquiry, delay, span, focused);
      consider(step, weight);
      if (weight == 0 && focused && !delay.example.for_cpu()) doubtful.push_back(step);
    }
  }
  std::stable_sort(doubtful.begin(), doubtful.end(), [](const Step& a, const Step& b) {
    return total_of(a.spans) > total_of(b.spans);
  });
  doubtful.resize(std::min(doubtful.size(), kCloserLooks));
  for (const Step& step : doubtful) {
    if (step.delay && has_no_job(inquiry, step.delay->example)) continue;
    const Path path = follow(inquiry, step);
    const bool led_on = path.steps.size() > 1 || *path.steps[0].culprit.basis != '\0';
    const bool on_work =
        path.cause == "computing" || path.cause == "disk" || path.cause == "throttling";
    if (step.delay && is_in_a_lock(inquiry, step.delay->example)) consider(step, 1);
    if (led_on) consider(step, on_work ? 0.5 : 0.001);
  }
  if (worst && inquiry.recording().manifest)
    describe_path(inquiry, follow(inquiry, *worst), report);
}

}  // namespace itrace::analysis
