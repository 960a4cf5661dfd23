#include "lib/analysis/stacks.h"

#include <algorithm>
#include <map>

#include "lib/analysis/runtime.h"
#include "lib/base/text.h"
#include "lib/recording/elf_layout.h"
#include "lib/runtimes/runtimes.h"
#include "lib/unwind/tail_calls.h"

namespace itrace::analysis {
namespace {

using decode::Sample;
using decode::StackFrame;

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

}  // namespace

Stacks::Stacks(const decode::Recording& recording, bool full, decode::SymbolCache* cache)
    : recording_(recording),
      full_(full),
      symbols_(recording, decode::make_runtimes(recording), cache),
      unwinder_(symbols_) {}

decode::Runtime::Role Stacks::role_of(const StackFrame& frame,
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

void Stacks::take_advice(const Sample& sample, const decode::Stack& stack) {
  if (sample.named != nullptr) return;
  constexpr std::size_t kMostAdvice = 8;
  for (const auto& runtime : symbols_.runtimes()) {
    std::string advice = runtime->advise({symbols_, sample, stack});
    if (!advice.empty() && advice_.size() < kMostAdvice) advice_.insert(std::move(advice));
  }
}

std::vector<decode::SourceFrame> Stacks::levels_of(const StackFrame& frame) const {
  // The runtime's debug information takes longer to load than all the rest of a report.
  std::vector<decode::SourceFrame> levels;
  if (frame.place.symbols != nullptr && frame.place_known &&
      (full_ || (!is_runtime_file(frame.file()) && !frame.interpreter))) {
    levels = frame.place.symbols->source(frame.place.position);
  }
  if (levels.empty()) levels.emplace_back();
  return levels;
}

std::string Stacks::build_id_of(const StackFrame& frame) const {
  if (frame.named != nullptr) return frame.named->build_id;
  return frame.file() != nullptr && !frame.kernel ? own_build_id(recording_, *frame.file()) : "";
}

void Stacks::add_frame(const StackFrame& frame, const std::string& name, Report::Stack& out) const {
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

void Stacks::add_frames(std::span<const StackFrame> frames, Report::Stack& out) const {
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

decode::Stack Stacks::user_stack(const Sample& sample) {
  const decode::Stack& stack = unwinder_.unwind_user(sample);
  return {decode::with_tail_calls(stack.frames, sample, symbols_), stack.end};
}

void Stacks::describe_stack(const Sample& sample, const decode::Stack& stack, Report::Stack& out) {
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

// The kernel's symbols take long to load, and its frames would push the program's off the screen.
void Stacks::describe_waiting_stack(const Sample& sample, bool with_kernel, Report::Stack& out) {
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

std::vector<Stacks::Group> Stacks::group_by_stack(std::span<const Sample* const> samples,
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

void Stacks::describe_group(const Group& group, Report::Stack& out) {
  const decode::Stack& stack = unwinder_.unwind(*group.example);
  add_frames(essential_frames(stack.frames), out);
  take_advice(*group.example, stack);
  out.set_origin("sample");
  out.set_time_ns(group.example->time);
}

}  // namespace itrace::analysis
