// Where a machine's time went, with no one thread in mind.
#include <algorithm>
#include <map>

#include "lib/analysis/activities.h"
#include "lib/analysis/sections.h"
#include "lib/base/cgroup.h"
#include "lib/base/text.h"

namespace itrace::analysis {
namespace {

using decode::Process;

constexpr std::size_t kLines = 6;
constexpr std::size_t kLinesInFull = 50;
// A thread or process is minor if it used less than this part of one CPU.
constexpr Time kMinorShare = 100;

template <typename T, typename Better>
void keep_best(std::vector<T>& items, const Inquiry& inquiry, Better better) {
  std::stable_sort(items.begin(), items.end(), better);
  items.resize(std::min(items.size(), inquiry.full() ? kLinesInFull : kLines));
}

std::vector<const Thread*> chosen_threads(const Inquiry& inquiry) {
  std::vector<const Thread*> threads;
  for (const Thread& thread : inquiry.recording().threads) {
    if (thread.tid != 0 && inquiry.filter().wants(thread)) threads.push_back(&thread);
  }
  return threads;
}

struct Load {
  const Process* process = nullptr;
  std::uint32_t processes = 1;
  Time cpu = 0;
  std::vector<const Sample*> samples;
};

// One for each process, in the recording's order.
std::vector<Load> measure_processes(const Inquiry& inquiry, Span span) {
  const Schedule& schedule = inquiry.schedule();
  std::vector<Load> loads;
  std::map<const Process*, std::size_t> places;
  for (const Thread* thread : chosen_threads(inquiry)) {
    const auto [place, is_new] = places.try_emplace(thread->process, loads.size());
    if (is_new) loads.emplace_back().process = thread->process;
    Load& load = loads[place->second];
    load.cpu += schedule.cpu_time(*thread, span);
    for (const Sample* sample : schedule.samples(*thread, span)) {
      load.samples.push_back(sample);
      // A thread may have come to its CPU before the first recorded switch.
      if (sample->event->clock && !sample->coarse &&
          schedule.runs(*thread, {sample->time, sample->time}).empty())
        load.cpu += sample->period;
    }
  }
  return loads;
}

void add_busiest(Inquiry& inquiry, Span span, Report& report) {
  const Span complete = span.within(inquiry.schedule().complete());
  if (complete.length() != 0 && !inquiry.recording().history) span = complete;
  std::vector<Load> loads;
  std::map<std::string_view, std::size_t> brief;
  for (Load& load : measure_processes(inquiry, span)) {
    if (load.cpu == 0 && load.samples.empty()) continue;
    if (load.process->end != decode::kForever && load.cpu < span.length() / kMinorShare) {
      const auto [place, is_new] = brief.try_emplace(load.process->comm, loads.size());
      if (!is_new) {
        Load& total = loads[place->second];
        ++total.processes;
        total.cpu += load.cpu;
        total.samples.insert(total.samples.end(), load.samples.begin(), load.samples.end());
        continue;
      }
    }
    loads.push_back(std::move(load));
  }
  keep_best(loads, inquiry, [](const Load& a, const Load& b) {
    return std::pair{a.cpu, a.samples.size()} > std::pair{b.cpu, b.samples.size()};
  });
  report.set_busiest_span_ns(span.length());
  for (const Load& load : loads) {
    Report::Load& out = *report.add_busiest();
    out.set_pid(load.process->pid);
    out.set_name(valid_utf8(load.process->comm));
    out.set_unit(valid_utf8(cgroup_names(load.process->cgroup).unit));
    out.set_processes(load.processes);
    out.set_cpu_ns(load.cpu);
    out.set_samples(weight_of(load.samples));
    out.set_hottest_function(hottest_function(inquiry, load.samples));
  }
}

void add_hottest(Inquiry& inquiry, Span span, const ReportOptions& options, Report& report) {
  std::vector<const Sample*> samples;
  for (const Thread* thread : chosen_threads(inquiry)) {
    const auto more = inquiry.schedule().samples(*thread, span);
    samples.insert(samples.end(), more.begin(), more.end());
  }
  std::vector<Stacks::Group> groups = inquiry.stacks().group_by_stack(samples, options.progress);
  keep_best(groups, inquiry, [](const auto& a, const auto& b) { return a.samples > b.samples; });
  for (const Stacks::Group& group : groups) {
    Report::Activity& out = *report.add_hottest();
    describe(*group.example->thread, *out.mutable_thread());
    out.set_state("running");
    out.set_samples(weight_of(samples));
    out.set_stack_samples(group.samples);
    inquiry.stacks().describe_group(group, *out.mutable_stack());
  }
}

// On any machine the longest waits are those of idle daemons, so threads that did work come first,
// and the kernel's own come last.
void add_longest_waits(Inquiry& inquiry, Span span, Report& report) {
  struct Entry {
    Wait wait;
    int interest = 0;
  };
  const bool has_older = inquiry.recording().history != nullptr;
  if (!has_older) span = span.within(inquiry.schedule().complete());
  std::vector<Entry> entries;
  for (const Thread* thread : chosen_threads(inquiry)) {
    if (!has_older && inquiry.schedule().runs(*thread, {0, span.end}).empty()) continue;
    const bool works = inquiry.schedule().cpu_time(*thread, span) >= span.length() / kMinorShare;
    const bool kernel_thread =
        thread->process->exe.empty() && thread->process->space_at(span.end).key() == nullptr;
    // Its longest wait of each kind: preempted, blocked for a while, and blocked until the end.
    std::map<int, Wait> longest;
    for (const Wait& wait : inquiry.schedule().waits(*thread, span)) {
      Wait& best = longest[wait.for_cpu() ? -1 : static_cast<int>(wait.ongoing)];
      if (wait.span.length() > best.span.length()) best = wait;
    }
    for (const auto& entry : longest) {
      const Wait& wait = entry.second;
      const bool noticeable = wait.span.length() >= span.length() / kMinorShare;
      const bool telling = noticeable && (works || wait.for_cpu());
      entries.push_back(
          {wait, kernel_thread ? 0
                               : 1 + static_cast<int>(telling) +
                                     (has_older && noticeable && wait.facts().is_lock() ? 2 : 0)});
    }
  }
  keep_best(entries, inquiry, [](const Entry& a, const Entry& b) {
    return std::pair{a.interest, a.wait.span.length()} >
           std::pair{b.interest, b.wait.span.length()};
  });
  for (const Entry& entry : entries)
    describe_wait(inquiry, entry.wait, *report.add_longest_waits());
}

}  // namespace

std::string hottest_function(Inquiry& inquiry, const std::vector<const Sample*>& samples) {
  std::map<std::string, std::size_t> counts;
  for (const Sample* sample : samples) {
    Sample innermost = *sample;
    innermost.callchain = innermost.user_registers = innermost.user_stack = {};
    const auto& frames = inquiry.unwinder().unwind(innermost).frames;
    const auto first =
        std::find_if(frames.begin(), frames.end(),
                     [](const decode::StackFrame& frame) { return !frame.interpreter; });
    if (!frames.empty())
      counts[(first != frames.end() ? *first : frames.front()).name()] += sample->weight;
  }
  const auto best =
      std::max_element(counts.begin(), counts.end(),
                       [](const auto& a, const auto& b) { return a.second < b.second; });
  return best != counts.end() ? best->first : "";
}

void add_overview(Inquiry& inquiry, Span span, const ReportOptions& options, Report& report) {
  add_course(inquiry, span, report);
  add_busiest(inquiry, span, report);
  add_hottest(inquiry, span, options, report);
  add_longest_waits(inquiry, span, report);
}

}  // namespace itrace::analysis
