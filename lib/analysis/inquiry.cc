#include "lib/analysis/inquiry.h"

#include <algorithm>
#include <map>

#include <set>
#include "itrace/v1/redacted.pb.h"
#include "lib/analysis/cut_off.h"
#include "lib/analysis/runtime.h"
#include "lib/analysis/wait_words.h"
#include "lib/base/text.h"
#include "lib/recording/elf_layout.h"
#include "lib/runtimes/runtimes.h"
#include "lib/snapshot/kinds.h"
#include "lib/unwind/tail_calls.h"

namespace itrace::analysis {
namespace {

using decode::kClockDrift;
using decode::StackFrame;

// How many calls and returns are decoded for each purpose.
constexpr std::size_t kEventsForPlace = 1000;
constexpr std::size_t kEventsForLatest = 20'000;
constexpr std::size_t kEventsForLongest = 400'000;
constexpr Time kMoment = 2'000'000;
constexpr std::size_t kCallLines = 100;
constexpr std::size_t kCallLinesInFull = 1000;
// More samples than this are thinned out evenly before a stretch's usual stack is chosen.
constexpr std::size_t kSamplesForUsualStack = 1000;

// A snapshot makes up ids to keep its files apart, and those would mislead a symbol server.
std::string own_build_id(const decode::Recording& recording, const decode::CodeFile& file) {
  if (!recording.manifest) {
    return file.build_id().empty() ? decode::ElfLayout::of(file.bytes()).build_id : file.build_id();
  }
  for (const v1::Code& code : recording.manifest->code()) {
    if (code.build_id() != file.build_id()) continue;
    return code.original_build_id().empty() ? code.build_id() : code.original_build_id();
  }
  for (const v1::MissingCode& code : recording.manifest->missing_code()) {
    if (file.path().starts_with(code.path()) && code.build_id() == file.build_id()) {
      return code.build_id();
    }
  }
  return {};
}

// Every entry to the kernel passes through one of these, so they say nothing about its reason.
bool is_dispatcher(const StackFrame& frame) {
  const std::string_view name = frame.function != nullptr ? frame.function->symbol() : "";
  return name.starts_with("entry_") || name.starts_with("asm_") || name == "do_syscall_64" ||
         name == "x64_sys_call";
}

bool is_scheduler(const StackFrame& frame) {
  const std::string_view name = frame.function != nullptr ? frame.function->symbol() : "";
  return frame.kernel &&
         (name.empty() || name.find("schedule") != std::string_view::npos ||
          name.find("bpf_") != std::string_view::npos || name.starts_with("__traceiter") ||
          name.starts_with("finish_task_switch"));
}

// The frames that tell one group of samples from another.
std::vector<StackFrame> essential_frames(const std::vector<StackFrame>& frames) {
  const auto user = std::find_if(frames.begin(), frames.end(),
                                 [](const StackFrame& frame) { return !frame.kernel; });
  const bool interprets = std::ranges::any_of(frames, &StackFrame::interpreted);
  std::vector<StackFrame> kept;
  auto next = frames.begin();
  if (user != frames.begin() && user != frames.end()) {
    auto entry = std::prev(user);
    while (entry != frames.begin() && is_dispatcher(*entry)) --entry;
    kept.push_back(*entry);
    next = user;
  }
  for (; next != frames.end(); ++next) {
    if (next->interpreter && interprets) continue;
    if (kept.empty() || kept.back().identity() != next->identity()) kept.push_back(*next);
  }
  return kept;
}

const char* outcome(decode::FrameEvent::Cause cause) {
  switch (cause) {
    case decode::FrameEvent::Cause::kEnd:
      return "open";
    case decode::FrameEvent::Cause::kUnwind:
      return "unwound";
    case decode::FrameEvent::Cause::kSwitch:
      return "suspended";
    case decode::FrameEvent::Cause::kGap:
      return "lost";
    default:
      return "returned";
  }
}

}  // namespace

void describe(const Thread& thread, Report::Thread& out) {
  out.set_pid(thread.process->pid);
  out.set_tid(thread.tid);
  out.set_name(valid_utf8(thread.name().empty() ? thread.process->comm : thread.name()));
  out.set_process_name(valid_utf8(thread.process->comm));
}

std::uint64_t weight_of(std::span<const Sample* const> samples) {
  std::uint64_t total = 0;
  for (const Sample* sample : samples) total += sample->weight;
  return total;
}

Inquiry::Inquiry(const decode::Recording& recording, const decode::Filter& filter, bool full,
                 decode::SymbolCache* cache)
    : recording_(recording),
      filter_(filter),
      full_(full),
      schedule_(recording),
      symbols_(recording, decode::make_runtimes(recording), cache),
      unwinder_(symbols_) {}

Span Inquiry::span() const {
  const Time trigger = recording_.manifest ? recording_.manifest->trigger().time_ns() : 0;
  const Span whole{recording_.start, std::max(recording_.end, trigger)};
  return whole.within({filter_.from, filter_.to});
}

bool Inquiry::is_focused() const {
  constexpr std::size_t kFewProcesses = 8;
  std::set<std::int32_t> pids;
  for (const Thread& thread : recording_.threads) {
    if (thread.tid > 0 && filter_.wants(thread)) pids.insert(thread.process->pid);
  }
  return pids.size() <= kFewProcesses;
}

decode::Runtime::Role Inquiry::role_of(const StackFrame& frame,
                                       const decode::SourceFrame& source) const {
  if (const decode::NamedFrame* named = frame.named) {
    const auto call =
        std::ranges::find(named->inlined, source.function, &decode::NamedFrame::function);
    if (call != named->inlined.end()) named = *call;
    return {named->language, named->runtime};
  }
  decode::Runtime::Role role{frame.function != nullptr ? frame.function->language : "", false};
  role.is_runtime = role.language.empty() && (analysis::is_runtime(frame.file(), source.function) ||
                                              source.file.starts_with("/usr/include/c++"));
  for (const auto& runtime : symbols_.runtimes()) runtime->classify(frame, source, role);
  return role;
}

void Inquiry::take_advice(const Sample& sample, const decode::Stack& stack) const {
  if (sample.named != nullptr) return;
  constexpr std::size_t kMostAdvice = 8;
  for (const auto& runtime : symbols_.runtimes()) {
    std::string advice = runtime->advise({symbols_, sample, stack});
    if (!advice.empty() && advice_.size() < kMostAdvice) advice_.insert(std::move(advice));
  }
}

std::vector<decode::SourceFrame> Inquiry::levels_of(const StackFrame& frame) const {
  // The runtime's debug information takes longer to load than all the rest of a report.
  std::vector<decode::SourceFrame> levels;
  if (frame.place.symbols != nullptr && frame.place_known &&
      (full_ || (!is_runtime_file(frame.file()) && !frame.interpreter))) {
    levels = frame.place.symbols->source(frame.place.position);
  }
  if (levels.empty()) levels.emplace_back();
  return levels;
}

std::string Inquiry::build_id_of(const StackFrame& frame) const {
  if (frame.named != nullptr) return frame.named->build_id;
  return frame.file() != nullptr && !frame.kernel ? own_build_id(recording_, *frame.file()) : "";
}

// Adds the frame, after the functions that are inlined at its address.
void Inquiry::add_frame(const StackFrame& frame, const std::string& name,
                        Report::Stack& out) const {
  const decode::CodeFile* file = frame.file();
  const std::vector<decode::SourceFrame> levels = levels_of(frame);
  const auto linked = frame.place.symbols != nullptr
                          ? frame.place.symbols->linked_address(frame.place.position)
                          : std::nullopt;
  for (const decode::SourceFrame& level : levels) {
    Report::Frame& added = *out.add_frames();
    added.set_inlined(&level != &levels.back());
    added.set_function(added.inlined() ? level.function : name);
    if (file != nullptr) added.set_module(valid_utf8(file->path()));
    if (frame.kernel) added.set_module("[kernel]");
    added.set_address(frame.address);
    added.set_build_id(build_id_of(frame));
    if (linked) added.set_file_address(*linked);
    added.set_file(level.file);
    added.set_line(static_cast<std::uint32_t>(level.line));
    added.set_kernel(frame.kernel);
    added.set_inferred(frame.inferred);
    added.set_tail_call(frame.tail_call);
    const decode::Runtime::Role role = role_of(frame, {added.function(), level.file, level.line});
    added.set_runtime(role.is_runtime);
    added.set_language(std::string{role.language});
    added.set_interpreter(frame.interpreter);
    added.set_repeats(1);
  }
}

void Inquiry::add_frames(std::span<const StackFrame> frames, Report::Stack& out) const {
  const StackFrame* previous = nullptr;
  for (const StackFrame& frame : frames) {
    if (previous != nullptr && previous->address == frame.address &&
        previous->place.position == frame.place.position) {
      Report::Frame& last = *out.mutable_frames()->rbegin();
      last.set_repeats(last.repeats() + 1);
    } else {
      add_frame(frame, frame.name(), out);
      // Start-up code, even where it is stripped of its name.
      if (previous != nullptr && (previous->name() == "__libc_start_main" ||
                                  previous->name().starts_with("std::rt::lang_start"))) {
        out.mutable_frames()->rbegin()->set_runtime(true);
      }
    }
    previous = &frame;
  }
}

decode::Stack Inquiry::user_stack(const Sample& sample) {
  const decode::Stack& stack = unwinder_.unwind_user(sample);
  return {decode::with_tail_calls(stack.frames, sample, symbols_), stack.end};
}

const Sample* Inquiry::last_sample(const Thread& thread) const {
  const auto& samples = recording_.thread_samples;
  const auto found = std::find_if(samples.begin(), samples.end(),
                                  [&](const Sample& sample) { return sample.thread == &thread; });
  return found != samples.end() ? &*found : nullptr;
}

void Inquiry::describe_stack(const Sample& sample, const decode::Stack& stack,
                             Report::Stack& out) const {
  add_frames(stack.frames, out);
  out.set_origin(sample.is_last ? sample.event->name : "sample");
  out.set_time_ns(sample.time);
  if (stack.frames.empty()) return;
  take_advice(sample, stack);
  if (sample.user_stack.empty() && !sample.coarse &&
      !sample.thread->process->memory_withheld.empty()) {
    out.set_incomplete("by frame pointers alone, as its stack memory was withheld");
  } else if (stack.end == decode::Stack::End::kNotCopied) {
    out.set_incomplete("the rest of the stack was not recorded");
  } else if (stack.end == decode::Stack::End::kNoFramePointer) {
    out.set_incomplete("it had no frame pointer of its own, so its callers are unknown");
  } else if (stack.end == decode::Stack::End::kInterpreterDamaged) {
    out.set_incomplete(
        "the interpreter's state could not be read further, so its outer calls are missing");
  } else if (stack.end == decode::Stack::End::kOnlyInterpreted) {
    if (full_) out.set_incomplete("the native frames of the outer calls are missing");
  } else if (stack.end == decode::Stack::End::kNoUnwindInfo) {
    out.set_incomplete(stack.frames.back().place.symbols == nullptr &&
                               stack.frames.back().place.segment != nullptr
                           ? "the code is not available, so its callers are unknown"
                           : "no caller of the last frame could be found");
  }
}

bool Inquiry::traced(const Thread& thread, Time time) const {
  const auto runs = schedule_.runs(thread, {time, time});
  return std::any_of(recording_.traces.begin(), recording_.traces.end(), [&](const auto& trace) {
    const bool its_own =
        trace.tid > 0 ? trace.tid == thread.tid : runs.empty() || runs.front()->cpu == trace.cpu;
    return its_own && trace.start <= time;
  });
}

decode::FlowTotals Inquiry::decode_last(const Thread& thread, Time until, std::size_t events,
                                        decode::FlowSink& sink) {
  if (!flow_) flow_.emplace(recording_, symbols_);
  return flow_->decode_last(thread, until, events, sink);
}

// `trigger` is set if it is this thread's, at `time`.
Inquiry::TraceEnd Inquiry::decode_up_to(const Thread& thread, Time time, std::size_t events,
                                        const v1::Trigger* trigger, CallTree& tree) {
  // A thread runs none of its code after a fatal signal, nor is it traced once that has frozen it.
  if (trigger != nullptr && trigger->kind() == TriggerKind::kCrash &&
      (!trigger->handled() || trigger->frozen())) {
    time += kClockDrift;
  }
  if (trigger != nullptr && trigger->kind() == TriggerKind::kFunction &&
      trigger->registers().contains("ip")) {
    const std::uint64_t ip = trigger->registers().at("ip");
    EntryFinder finder{ip, time};
    decode_last(thread, time + kClockDrift, events, finder);
    if (const auto entries = finder.found()) {
      CutOff cut{*entries, tree};
      decode_last(thread, time + kClockDrift, events, cut);
      return {ip, cut.time()};
    }
  }
  const auto last = decode_last(thread, time, events, tree).threads.at(thread.index);
  return {last.last_ip, last.end};
}

StackFrame Inquiry::frame_at(const Thread& thread, Time time, std::uint64_t address) const {
  if (address == 0) return {};
  return StackFrame::at(
      address, symbols_.user(*thread.process, thread.process->space_at(time), address, time));
}

// The kernel's symbols take long to load, and its frames would push the program's off the screen.
void Inquiry::describe_waiting_stack(const Sample& sample, bool with_kernel, Report::Stack& out) {
  const decode::Stack& whole =
      with_kernel || full_ ? unwinder_.unwind(sample) : unwinder_.unwind_user(sample);
  decode::Stack stack{decode::with_tail_calls(whole.frames, sample, symbols_), whole.end};
  std::vector<StackFrame>& frames = stack.frames;
  frames.erase(frames.begin(), std::find_if_not(frames.begin(), frames.end(), is_scheduler));
  const auto user = std::find_if(frames.begin(), frames.end(),
                                 [](const StackFrame& frame) { return !frame.kernel; });
  if (!full_ && user != frames.begin()) frames.erase(frames.begin() + 1, user);
  describe_stack(sample, stack, out);
  out.set_origin(sample.event->name == "waiting" ? "threads" : sample.event->name);
}

void Inquiry::locate(const Thread& thread, Time time, Report::Stack& out) {
  if (is_bystander(thread)) return;
  if (const Sample* last = last_sample(thread); last != nullptr && time >= last->time) {
    // The kernel's symbols take longer to load than all the rest.
    const decode::Stack& stack = full_ ? unwinder_.unwind(*last) : unwinder_.unwind_user(*last);
    return describe_stack(*last,
                          {decode::with_tail_calls(stack.frames, *last, symbols_), stack.end}, out);
  }
  if (const Wait* wait = schedule_.wait_at(thread, time);
      wait != nullptr && wait->note != nullptr && wait->note->sample != nullptr) {
    describe_waiting_stack(*wait->note->sample, wait->uninterruptible(), out);
    if (wait->note_is_similar) out.set_origin("similar");
    return;
  }
  if (traced(thread, time)) {
    CallTree tree{full_};
    const auto totals = decode_last(thread, time, kEventsForPlace, tree);
    const auto frames = tree.open_frames();
    // A later sample in user code shows that the thread went on where it was not traced.
    const auto& last = totals.threads.at(thread.index);
    const auto samples = schedule_.samples(thread, {last.end + 1, time});
    const bool current = std::all_of(samples.begin(), samples.end(),
                                     [](const Sample* sample) { return sample->in_kernel; });
    std::uint64_t address = last.last_ip;
    for (auto node = frames.rbegin(); current && last.last_ip != 0 && node != frames.rend();
         ++node) {
      StackFrame frame = frame_at(thread, time, address);
      // The runtime's inner frames have no nodes, so the address may not be in this function.
      if ((*node)->runtime) frame.place.symbols = nullptr;
      add_frame(frame, (*node)->routine->name, out);
      if ((*node)->runtime) out.mutable_frames()->rbegin()->set_runtime(true);
      address = (*node)->call_site;
    }
    if (!out.frames().empty()) {
      out.set_origin("trace");
      out.set_time_ns(time);
      return;
    }
  }
  const auto samples = schedule_.samples(thread, {0, time});
  if (!samples.empty()) describe_user_stack(*samples.back(), out);
}

std::vector<Inquiry::Group> Inquiry::group_by_stack(std::span<const Sample* const> samples,
                                                    const ProgressReport& progress) {
  struct Tally {
    Group group;
    std::map<std::uint64_t, std::uint64_t> by_address;
    std::uint64_t best = 0;
  };
  std::map<std::pair<std::string_view, std::vector<const void*>>, Tally> tallies;
  // A function of the long history is one of the rings' only by its name.
  std::set<std::string> names;
  std::map<const void*, const void*> by_name;
  const auto identity = [&](const StackFrame& frame) {
    if (!recording_.history) return frame.identity();
    const void*& same = by_name[frame.identity()];
    if (same == nullptr) same = &*names.insert(frame.name()).first;
    return same;
  };
  std::uint64_t done = 0;
  for (const Sample* sample : samples) {
    if (progress) progress(done++, samples.size());
    std::vector<const void*> key;
    std::uint64_t address = 0;
    const std::vector<StackFrame> frames = essential_frames(unwinder_.unwind(*sample).frames);
    for (const StackFrame& frame : frames) {
      // The analyst has no debug files, and so no names for what the C library calls in itself.
      const bool is_inner = recording_.history && &frame != &frames.back() &&
                            is_runtime_file(frame.file()) && is_runtime_file((&frame + 1)->file());
      if (!is_inner) key.push_back(identity(frame));
      if (address == 0 && !frame.kernel)
        address = frame.address == 0 ? frame.place.position : frame.address;
    }
    Tally& tally = tallies[{sample->thread->process->comm, std::move(key)}];
    tally.group.samples += sample->weight;
    if (const std::uint64_t count = ++tally.by_address[address]; count > tally.best) {
      tally.best = count;
      tally.group.example = sample;
    }
  }
  std::vector<Group> groups;
  groups.reserve(tallies.size());
  for (const auto& entry : tallies) groups.push_back(entry.second.group);
  std::sort(groups.begin(), groups.end(), [](const Group& a, const Group& b) {
    return a.samples != b.samples ? a.samples > b.samples : a.example > b.example;
  });
  return groups;
}

void Inquiry::describe_group(const Group& group, Report::Stack& out) {
  const decode::Stack& stack = unwinder_.unwind(*group.example);
  add_frames(essential_frames(stack.frames), out);
  take_advice(*group.example, stack);
  out.set_origin("sample");
  out.set_time_ns(group.example->time);
}

void Inquiry::describe_running(const Thread& thread, Span span, Report::Activity& out) {
  describe(thread, *out.mutable_thread());
  out.set_state("running");
  out.set_start_ns(span.start);
  out.set_duration_ns(span.length());
  out.set_cpu_ns(schedule_.cpu_time(thread, span));
  const auto samples = schedule_.samples(thread, span);
  std::vector<const Sample*> some;
  const std::size_t step = samples.size() / kSamplesForUsualStack + 1;
  for (std::size_t index = 0; index < samples.size(); index += step) some.push_back(samples[index]);
  out.set_samples(weight_of(samples));
  if (some.empty() || is_bystander(thread)) return;
  const Group usual = group_by_stack(some).front();
  out.set_stack_samples(usual.samples * out.samples() / weight_of(some));
  describe_group(usual, *out.mutable_stack());
}

const Thread* Inquiry::busiest_rival(const Wait& wait) const {
  const Thread& waiter = *wait.thread;
  std::map<std::uint32_t, Time> times;
  if (wait.for_cpu()) {
    for (const Run* run : schedule_.runs_on(wait.cpu, wait.span)) {
      if (run->thread->tid <= 0) continue;
      times[run->thread->index] += wait.span.within({run->start, run->end}).length();
    }
  } else {
    for (const Thread& other : recording_.threads) {
      if (other.process == waiter.process)
        times[other.index] = schedule_.cpu_time(other, wait.span);
    }
  }
  const auto best = std::max_element(times.begin(), times.end(),
                                     [](auto a, auto b) { return a.second < b.second; });
  // On a crowded machine a busy thread gets little of the time, but still more than a moment.
  const Time enough = std::max(wait.span.length() / 10, std::min(wait.span.length() / 2, kMoment));
  const bool busy = best != times.end() && best->second > enough;
  return busy ? &recording_.threads[best->first] : nullptr;
}

void Inquiry::describe_wait(const Wait& wait, Report::Activity& out) {
  describe_state(recording_, wait, out);
  // The middle of the wait is the safest from drift between the clocks.
  const Time middle = wait.span.start + wait.span.length() / 2;
  // A woken thread is still where it slept.
  locate(*wait.thread, wait.woken && wait.note == nullptr ? wait.span.start - 1 : middle,
         *out.mutable_stack());
  if (wait.state == Details::THROTTLED) return;
  // Where it is known what the thread waited for, others that were busy are no suspects.
  const bool known = !wait.for_cpu() && (wait.waking || wait.note != nullptr);
  if (const Thread* rival = busiest_rival(wait);
      rival != nullptr && (!known || rival->tid == out.waited_for().tid())) {
    describe_running(*rival, wait.span, *out.mutable_meanwhile());
    // Its switches with threads that were also left out are missing.
    if (rival->process->omitted) out.mutable_meanwhile()->clear_cpu_ns();
  }
}

void Inquiry::describe_call(const Thread& thread, const CallTree::Line& line,
                            Report::Call& out) const {
  const CallTree::Node& node = *line.node;
  out.set_depth(line.depth);
  out.set_rank(line.rank);
  out.set_start_ns(node.called ? line.start : 0);
  out.set_repeats(line.repeats);
  out.set_gap(node.gap);
  if (node.routine == nullptr) return;
  out.set_duration_ns(line.duration);
  out.set_outcome(outcome(node.left_by));
  out.set_signal_handler(node.signal_handler);
  out.set_calls_inside(node.calls_inside);

  Report::Stack site;
  add_frame(frame_at(thread, node.start, node.call_site), "", site);
  // A line in the program says more than one in a header of the runtime that was inlined there.
  const auto own = std::find_if(site.frames().begin(), site.frames().end(),
                                [](const Report::Frame& frame) { return !frame.runtime(); });
  const Report::Frame& source = own != site.frames().end() ? *own : site.frames(0);
  Report::Frame& frame = *out.mutable_frame();
  frame.set_function(node.routine->name);
  if (node.routine->file != nullptr) frame.set_module(valid_utf8(node.routine->file->path()));
  frame.set_address(node.call_site);
  frame.set_file(source.file());
  frame.set_line(source.line());
  frame.set_runtime(analysis::is_runtime(node.routine->file, node.routine->name));
}

void Inquiry::add_calls(const Thread& thread, Span span, Focus focus, Report& report) {
  if (recording_.traces.empty()) return;
  // The code that a redacted trace needs may not be on this machine.
  if (const auto& saved = recording_.redacted;
      saved && !full_ && filter_.from == 0 && filter_.to >= recording_.end &&
      saved->findings().calls_thread().tid() == thread.tid) {
    *report.mutable_calls() = saved->findings().calls();
    *report.mutable_calls_thread() = saved->findings().calls_thread();
    report.set_calls_end_ns(saved->findings().calls_end_ns());
    if (saved->findings().has_last_instruction())
      *report.mutable_last_instruction() = saved->findings().last_instruction();
    return;
  }
  CallTree tree{full_};
  // A trace without timestamps has all its events at zero.
  const Time until = span.end != 0 ? span.end : decode::kForever;
  const TraceEnd end =
      decode_up_to(thread, until, focus == Focus::kLatest ? kEventsForLatest : kEventsForLongest,
                   report.has_thread() ? &report.trigger() : nullptr, tree);
  const Time since = focus == Focus::kLatest ? filter_.from : span.start;
  for (const auto& line : tree.choose(focus, full_ ? kCallLinesInFull : kCallLines, since)) {
    describe_call(thread, line, *report.add_calls());
  }
  if (report.calls().empty()) return;
  describe(thread, *report.mutable_calls_thread());
  report.set_calls_end_ns(end.time);
  if (end.ip != 0) {
    const StackFrame frame = frame_at(thread, span.end, end.ip);
    Report::Stack last;
    add_frame(frame, frame.name(), last);
    *report.mutable_last_instruction() = last.frames(0);
  }
}

}  // namespace itrace::analysis
