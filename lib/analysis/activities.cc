#include "lib/analysis/activities.h"

#include <algorithm>
#include <map>

#include "lib/analysis/wait_words.h"
#include "lib/unwind/tail_calls.h"

namespace itrace::analysis {
namespace {

constexpr Time kMoment = 2'000'000;
// More samples than this are thinned out evenly before a stretch's usual stack is chosen.
constexpr std::size_t kSamplesForUsualStack = 1000;

const Thread* busiest_rival(const Inquiry& inquiry, const Wait& wait) {
  const Thread& waiter = *wait.thread;
  std::map<std::uint32_t, Time> times;
  if (wait.for_cpu()) {
    for (const Run* run : inquiry.schedule().runs_on(wait.cpu, wait.span)) {
      if (run->thread->tid <= 0) continue;
      times[run->thread->index] += wait.span.within({run->start, run->end}).length();
    }
  } else {
    for (const Thread& other : inquiry.recording().threads) {
      if (other.process == waiter.process)
        times[other.index] = inquiry.schedule().cpu_time(other, wait.span);
    }
  }
  const auto best = std::max_element(times.begin(), times.end(),
                                     [](auto a, auto b) { return a.second < b.second; });
  // On a crowded machine a busy thread gets little of the time, but still more than a moment.
  const Time enough = std::max(wait.span.length() / 10, std::min(wait.span.length() / 2, kMoment));
  const bool busy = best != times.end() && best->second > enough;
  return busy ? &inquiry.recording().threads[best->first] : nullptr;
}

}  // namespace

void locate(Inquiry& inquiry, const Thread& thread, Time time, Report::Stack& out) {
  if (inquiry.is_bystander(thread)) return;
  Stacks& stacks = inquiry.stacks();
  if (const Sample* last = inquiry.last_sample(thread); last != nullptr && time >= last->time) {
    // The kernel's symbols take longer to load than all the rest.
    const decode::Stack& stack =
        inquiry.full() ? stacks.unwinder().unwind(*last) : stacks.unwinder().unwind_user(*last);
    return stacks.describe_stack(
        *last, {decode::with_tail_calls(stack.frames, *last, stacks.symbols()), stack.end}, out);
  }
  if (const Wait* wait = inquiry.schedule().wait_at(thread, time);
      wait != nullptr && wait->note != nullptr && wait->note->sample != nullptr) {
    stacks.describe_waiting_stack(*wait->note->sample, wait->uninterruptible(), out);
    if (wait->note_is_similar) out.set_origin("similar");
    return;
  }
  inquiry.calls().describe_open(thread, time, out);
  if (!out.frames().empty()) return;
  const auto samples = inquiry.schedule().samples(thread, {0, time});
  if (!samples.empty()) stacks.describe_user_stack(*samples.back(), out);
}

void describe_running(Inquiry& inquiry, const Thread& thread, Span span, Report::Activity& out) {
  describe(thread, *out.mutable_thread());
  out.set_state("running");
  out.set_start_ns(span.start);
  out.set_duration_ns(span.length());
  out.set_cpu_ns(inquiry.schedule().cpu_time(thread, span));
  const auto samples = inquiry.schedule().samples(thread, span);
  std::vector<const Sample*> some;
  const std::size_t step = samples.size() / kSamplesForUsualStack + 1;
  for (std::size_t index = 0; index < samples.size(); index += step) some.push_back(samples[index]);
  out.set_samples(weight_of(samples));
  if (some.empty() || inquiry.is_bystander(thread)) return;
  const Stacks::Group usual = inquiry.stacks().group_by_stack(some).front();
  out.set_stack_samples(usual.samples * out.samples() / weight_of(some));
  inquiry.stacks().describe_group(usual, *out.mutable_stack());
}

void describe_wait(Inquiry& inquiry, const Wait& wait, Report::Activity& out) {
  describe_state(inquiry.recording(), wait, out);
  // The middle of the wait is the safest from drift between the clocks.
  const Time middle = wait.span.start + wait.span.length() / 2;
  // A woken thread is still where it slept.
  locate(inquiry, *wait.thread, wait.woken && wait.note == nullptr ? wait.span.start - 1 : middle,
         *out.mutable_stack());
  if (wait.state == Details::THROTTLED) return;
  // Where it is known what the thread waited for, others that were busy are no suspects.
  const bool known = !wait.for_cpu() && (wait.waking || wait.note != nullptr);
  if (const Thread* rival = busiest_rival(inquiry, wait);
      rival != nullptr && (!known || rival->tid == out.waited_for().tid())) {
    describe_running(inquiry, *rival, wait.span, *out.mutable_meanwhile());
    // Its switches with threads that were also left out are missing.
    if (rival->process->omitted) out.mutable_meanwhile()->clear_cpu_ns();
  }
}

}  // namespace itrace::analysis
