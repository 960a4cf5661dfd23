#include "daemon/analyst/program/naming.h"

#include <map>

#include "lib/analysis/inquiry.h"
#include "lib/base/text.h"

namespace itrace::analyst {
namespace {

using decode::Sample;
using decode::StackFrame;
using History = v1::History;

constexpr std::size_t kDeepestStack = 128;
constexpr std::size_t kLongestText = 512;

std::string bounded(std::string_view text) { return valid_utf8(text.substr(0, kLongestText)); }

class ProgramWriter {
 public:
  ProgramWriter(analysis::Inquiry& inquiry, History::Program& out) : inquiry_(inquiry), out_(out) {}

  void add(const Sample& sample, bool with_stack) {
    History::Sample& added = *out_.add_samples();
    added.set_event(sample.event->profile          ? History::Sample::CLOCK
                    : sample.event->name == "wait" ? History::Sample::WAIT
                                                   : History::Sample::WAKER);
    added.set_tid(sample.thread->tid);
    added.set_cpu(static_cast<std::uint32_t>(sample.cpu));
    added.set_offset_ns(static_cast<std::int64_t>(
        sample.time - inquiry_.recording().manifest->trigger().time_ns()));
    added.set_stack(number_of(with_stack ? inquiry_.unwinder().unwind(sample)
                                         : decode::Stack{{}, decode::Stack::End::kNotCopied}));
    if (!out_.thread_names().contains(sample.thread->tid))
      (*out_.mutable_thread_names())[sample.thread->tid] = bounded(sample.thread->name());
  }

 private:
  using Numbers = std::vector<std::uint32_t>;

  std::uint32_t number_of(const decode::Stack& stack) {
    using End = decode::Stack::End;
    Numbers frames;
    for (const StackFrame& frame :
         std::span{stack.frames}.first(std::min(stack.frames.size(), kDeepestStack))) {
      const Numbers& levels = numbers_of(frame);
      frames.insert(frames.end(), levels.begin(), levels.end());
    }
    const bool incomplete = stack.frames.size() > kDeepestStack ||
                            (stack.end != End::kComplete && stack.end != End::kOnlyInterpreted);
    const auto [entry, is_new] =
        stacks_.try_emplace({std::move(frames), incomplete}, out_.stacks_size());
    if (is_new) {
      History::Stack& added = *out_.add_stacks();
      added.mutable_frames()->Add(entry->first.first.begin(), entry->first.first.end());
      added.set_incomplete(incomplete);
    }
    return entry->second;
  }

  // A runtime's own tables give lines at little cost. DWARF would take far more memory than is
  // ours.
  const Numbers& numbers_of(const StackFrame& frame) {
    const bool has_lines = frame.function != nullptr && !frame.function->language.empty();
    Numbers& numbers =
        frames_[{frame.identity(), has_lines ? frame.place.position : 0, frame.interpreter}];
    if (!numbers.empty()) return numbers;
    std::vector<decode::SourceFrame> levels;
    if (has_lines) levels = frame.place.symbols->source(frame.place.position);
    if (levels.empty()) levels.emplace_back();
    levels.back().function = frame.name();
    for (const decode::SourceFrame& level : levels) {
      const decode::Runtime::Role role = inquiry_.role_of(frame, level);
      numbers.push_back(static_cast<std::uint32_t>(out_.frames_size()));
      History::Frame& added = *out_.add_frames();
      added.set_function(bounded(level.function));
      if (frame.file() != nullptr && !frame.kernel)
        added.set_module(number_of(frame.file()->path()));
      added.set_file(number_of(level.file));
      added.set_line(static_cast<std::uint32_t>(level.line));
      added.set_language(std::string{role.language});
      added.set_kernel(frame.kernel);
      added.set_runtime(role.is_runtime);
      added.set_interpreter(frame.interpreter);
      added.set_interpreted(frame.interpreted);
    }
    return numbers;
  }

  std::uint32_t number_of(const std::string& text) {
    if (text.empty()) return 0;
    const auto [entry, is_new] = texts_.try_emplace(text, out_.texts_size() + 1);
    if (is_new) out_.add_texts(bounded(text));
    return entry->second;
  }

  analysis::Inquiry& inquiry_;
  History::Program& out_;
  std::map<std::string, std::uint32_t> texts_;
  std::map<std::tuple<const void*, std::uint64_t, bool>, Numbers> frames_;
  std::map<std::pair<Numbers, bool>, std::uint32_t> stacks_;
};

void describe(const decode::Process& process, v1::Process& out) {
  out.set_pid(process.pid);
  out.set_parent_pid(process.parent_pid);
  out.set_comm(bounded(process.comm));
  out.set_exe(valid_utf8(process.exe));
  if (process.uid) out.set_uid(*process.uid);
  out.set_cgroup(valid_utf8(process.cgroup));
  out.set_start_ns(process.start);
  if (process.end != decode::kForever) out.set_end_ns(process.end);
}

}  // namespace

Result<History::Part> name_stacks(const decode::Recording& recording, decode::SymbolCache& cache,
                                  const std::function<bool(const std::string&)>& may_read) {
  struct Work {
    std::vector<const Sample*> samples;
    std::vector<const v1::Details::Wait*> waits;
  };
  std::map<const decode::Process*, Work> work;
  for (const auto* samples : {&recording.samples, &recording.wait_samples}) {
    for (const Sample& sample : *samples) work[sample.thread->process].samples.push_back(&sample);
  }
  for (const v1::Details::Wait& wait : recording.details->waits()) {
    if (const decode::Thread* thread = recording.thread_at(wait.tid(), wait.time_ns()))
      work[thread->process].waits.push_back(&wait);
  }
  ITRACE_TRY(filter, decode::Filter::create(recording));
  analysis::Inquiry inquiry{recording, filter, false, &cache};
  History::Part part;
  for (const auto& [process, own] : work) {
    History::Program& program = *part.add_programs();
    describe(*process, *program.mutable_process());
    const bool with_stacks = may_read(process->exe);
    ProgramWriter writer{inquiry, program};
    for (const Sample* sample : own.samples) writer.add(*sample, with_stacks);
    for (const v1::Details::Wait* wait : own.waits) *program.add_waits() = *wait;
  }
  return part;
}

}  // namespace itrace::analyst
