#include "lib/analysis/stack_namer.h"

#include "lib/base/text.h"
#include "lib/unwind/tail_calls.h"

namespace itrace::analysis {
namespace {

using decode::StackFrame;
using End = decode::Stack::End;
using History = v1::History;

constexpr std::size_t kDeepestStack = 128;
constexpr std::size_t kLongestText = 512;

std::string bounded(std::string_view text) { return valid_utf8(text.substr(0, kLongestText)); }

}  // namespace

void StackNamer::add(const decode::Sample& sample, bool with_stack) {
  History::Sample& added = *out_.add_samples();
  added.set_event(sample.event->profile          ? History::Sample::CLOCK
                  : sample.event->name == "wait" ? History::Sample::WAIT
                                                 : History::Sample::WAKER);
  added.set_tid(sample.thread->tid);
  added.set_cpu(static_cast<std::uint32_t>(sample.cpu));
  added.set_offset_ns(
      static_cast<std::int64_t>(sample.time - stacks_.recording().manifest->trigger().time_ns()));
  if (!out_.thread_names().contains(sample.thread->tid))
    (*out_.mutable_thread_names())[sample.thread->tid] = bounded(sample.thread->name());
  if (!with_stack) return added.set_stack(number_of({}, End::kNotCopied));
  const decode::Stack& stack = stacks_.unwinder().unwind(sample);
  if (detail_ == Detail::kPlaces && !sample.event->profile)
    return added.set_stack(
        number_of(decode::with_tail_calls(stack.frames, sample, stacks_.symbols()), stack.end));
  const bool cut = detail_ == Detail::kFunctions && stack.frames.size() > kDeepestStack;
  added.set_stack(cut ? number_of(std::span{stack.frames}.first(kDeepestStack), End::kNotCopied)
                      : number_of(stack.frames, stack.end));
}

std::uint32_t StackNamer::number_of(std::span<const StackFrame> frames, End end) {
  Numbers numbers;
  for (const StackFrame& frame : frames) {
    const Numbers& levels = numbers_of(frame);
    numbers.insert(numbers.end(), levels.begin(), levels.end());
  }
  const bool incomplete = end != End::kComplete && end != End::kOnlyInterpreted;
  const auto [entry, is_new] =
      stack_numbers_.try_emplace({std::move(numbers), incomplete}, out_.stacks_size());
  if (is_new) {
    History::Stack& added = *out_.add_stacks();
    added.mutable_frames()->Add(entry->first.first.begin(), entry->first.first.end());
    added.set_incomplete(incomplete);
  }
  return entry->second;
}

const StackNamer::Numbers& StackNamer::numbers_of(const StackFrame& frame) {
  const bool exact = detail_ == Detail::kPlaces;
  const bool has_lines = exact || (frame.function != nullptr && !frame.function->language.empty());
  Numbers& numbers =
      frames_[{frame.identity(), has_lines ? frame.place.position : 0, frame.interpreter,
               exact && frame.tail_call, exact && frame.signal_frame, exact && frame.inferred}];
  if (!numbers.empty()) return numbers;
  std::vector<decode::SourceFrame> levels =
      has_lines ? stacks_.levels_of(frame) : std::vector<decode::SourceFrame>(1);
  levels.back().function = frame.name();
  History::Frame* added = nullptr;
  for (const decode::SourceFrame& level : levels) {
    if (added == nullptr || !exact) {
      numbers.push_back(static_cast<std::uint32_t>(out_.frames_size()));
      added = out_.add_frames();
    }
    describe_level(frame, level,
                   exact && &level != &levels.back() ? *added->add_inlined() : *added);
  }
  if (exact) describe_place(frame, *out_.mutable_frames()->rbegin());
  return numbers;
}

void StackNamer::describe_level(const StackFrame& frame, const decode::SourceFrame& level,
                                History::Frame& out) {
  const decode::Runtime::Role role = stacks_.role_of(frame, level);
  out.set_function(bounded(level.function));
  if (frame.file() != nullptr && !frame.kernel) out.set_module(number_of(frame.file()->path()));
  out.set_file(number_of(level.file));
  out.set_line(static_cast<std::uint32_t>(level.line));
  out.set_language(std::string{role.language});
  out.set_kernel(frame.kernel);
  out.set_runtime(role.is_runtime);
  out.set_interpreter(frame.interpreter);
  out.set_interpreted(frame.interpreted);
}

void StackNamer::describe_place(const StackFrame& frame, History::Frame& out) {
  out.set_tail_call(frame.tail_call);
  out.set_signal_frame(frame.signal_frame);
  out.set_inferred(frame.inferred);
  if (frame.kernel || frame.place.segment == nullptr || !frame.place.segment->executable) return;
  out.set_address(frame.address);
  out.set_build_id(number_of(stacks_.build_id_of(frame)));
  if (frame.place.symbols == nullptr) return;
  if (const auto linked = frame.place.symbols->linked_address(frame.place.position))
    out.set_file_address(*linked);
}

std::uint32_t StackNamer::number_of(const std::string& text) {
  if (text.empty()) return 0;
  const auto [entry, is_new] = texts_.try_emplace(text, out_.texts_size() + 1);
  if (is_new) out_.add_texts(bounded(text));
  return entry->second;
}

}  // namespace itrace::analysis
