#include "lib/unwind/unwinder.h"

#include <linux/perf_event.h>

#include "lib/base/text.h"

#include <algorithm>
#include <span>
#include <utility>
#include "lib/arch/x86/instruction.h"
#include "lib/unwind/inferred_rules.h"

namespace itrace::decode {
namespace {

// The cache starts afresh at this size, which is some 30 MiB.
constexpr std::size_t kMaxKnownAddresses = std::size_t{1} << 18;

bool is_code(const StackFrame& frame) {
  return frame.function != nullptr ||
         (frame.place.segment != nullptr && frame.place.segment->executable);
}

// Whether a call of that function can have made the frame. A cold part is jumped to from the rest.
bool enters(const Function& called, const StackFrame& frame) {
  if (&called == frame.function || called.kind == Function::Kind::kPltStub) return true;
  return frame.function != nullptr && frame.function->kind == Function::Kind::kColdPart &&
         called.name() == frame.name();
}

}  // namespace

StackFrame StackFrame::at(std::uint64_t address, const Place& place) {
  return {address, place, place.symbols != nullptr ? place.symbols->find(place.position) : nullptr};
}

std::string StackFrame::name() const {
  if (function != nullptr && function->kind == Function::Kind::kColdPart)
    return std::string{without_cold(function->name())};
  if (function != nullptr) return function->name();
  if (kernel) return "[kernel]";
  if (place.segment == nullptr || (place.is_made && place.segment->file->path() != "[vdso]"))
    return "[unknown]";
  const std::string file = printable(base_name(place.segment->file->path()));
  return file.starts_with('[') ? file : "[" + file + "]";
}

const void* StackFrame::identity() const {
  static const char unknown_in_kernel = 0;
  if (function != nullptr) return function;
  if (kernel) return &unknown_in_kernel;
  return place.segment != nullptr ? place.segment->file : nullptr;
}

std::size_t Unwinder::KeyHash::operator()(const Key& key) const {
  return key.address * 0x9e3779b97f4a7c15 + std::hash<const void*>{}(key.space);
}

Unwinder::Known& Unwinder::look_up(const Process* process, AddressSpace space,
                                   std::uint64_t address) {
  if (known_.size() >= kMaxKnownAddresses) known_.clear();
  const auto [entry, is_new] = known_.try_emplace({process, space.key(), address});
  const Place& known = entry->second.frame.place;
  const bool replaced = known.is_made && known.symbols != nullptr &&
                        known.symbols->position_at(address, time_) != known.position;
  if (is_new || replaced) {
    entry->second = {};
    entry->second.frame = StackFrame::at(
        address, process == nullptr ? symbols_.kernel(address)
                                    : symbols_.user(*process, space, address, time_));
    entry->second.frame.kernel = process == nullptr;
  }
  return entry->second;
}

// Adds the kernel's or the user's part of the recorded call chain, or else the sample's address.
void Unwinder::add_chain(const Sample& sample, bool kernel) {
  const Process* process = kernel ? nullptr : sample.thread->process;
  const AddressSpace space = kernel ? AddressSpace{} : process->space_at(sample.time);
  const std::size_t first = stack_.frames.size();
  bool wanted = sample.in_kernel == kernel;
  for (std::size_t at = 0; at + 8 <= sample.callchain.size(); at += 8) {
    const auto word = load<std::uint64_t>(sample.callchain, at);
    if (word >= PERF_CONTEXT_MAX) {
      wanted = word == (kernel ? PERF_CONTEXT_KERNEL : PERF_CONTEXT_USER);
    } else if (wanted && word != 0 && stack_.frames.size() < kMaxFrames) {
      const bool innermost = stack_.frames.size() == first;
      const StackFrame& frame = look_up(process, space, innermost ? word : word - 1).frame;
      // In code without frame pointers, the kernel's walk soon leads into data.
      if (!kernel && !innermost && !is_code(frame) && space.key() != nullptr) {
        stack_.end = Stack::End::kNoUnwindInfo;
        break;
      }
      stack_.frames.push_back(frame);
    }
  }
  if (stack_.frames.size() == first && sample.in_kernel == kernel && sample.ip != 0) {
    stack_.frames.push_back(look_up(process, space, sample.ip).frame);
    stack_.end = Stack::End::kNotCopied;
  }
}

const FrameRule* Unwinder::rule_of(Known& known) {
  const Place& place = known.frame.place;
  if (!std::exchange(known.has_rule, true) && place.symbols != nullptr)
    known.rule = place.symbols->frame_rule(place.position);
  return known.rule;
}

std::optional<std::uint64_t> Unwinder::call_before(const Sample& sample,
                                                   const MachineState& state) const {
  constexpr std::size_t kLongestCall = 7;
  const Process& process = *sample.thread->process;
  const AddressSpace space = process.space_at(sample.time);
  const Segment* segment = space.find(state.ip() - 1);
  if (segment == nullptr || !segment->executable) return std::nullopt;
  const std::size_t length = std::min(kLongestCall, state.ip() - segment->start);
  const Bytes code = symbols_.code(process, space, state.ip() - length);
  if (code.size() < length || x86::signal_return(code.subspan(length), state.is_64_bit())) return 0;
  return x86::call_before(code.first(length), state.ip(), state.is_64_bit());
}

// A stack has many old return addresses, so only one whose call can have led here counts.
bool Unwinder::search_stack(const Sample& sample, MachineState& state, const StackFrame& callee) {
  constexpr int kMostWords = 512;
  constexpr std::uint64_t kLongestFunction = 16384;
  const Process* process = sample.thread->process;
  const AddressSpace space = process->space_at(sample.time);
  MachineState trial = state;
  for (int count = 0; count < kMostWords && trial.step_from_entry(); ++count) {
    const auto target = call_before(sample, trial);
    if (!target || symbols_.code(*process, space, trial.ip()).empty()) continue;
    const Function* called =
        *target != 0 ? look_up(process, space, *target).frame.function : nullptr;
    const bool fits = called != nullptr
                          ? enters(*called, callee)
                          : *target == 0 || callee.address - *target < kLongestFunction;
    if (!fits) continue;
    state = trial;
    return true;
  }
  return false;
}

Unwinder::Step Unwinder::infer_step(const Sample& sample, MachineState& state, bool interrupted) {
  const Process* process = sample.thread->process;
  const AddressSpace space = process->space_at(sample.time);
  Known& known = look_up(process, space, interrupted ? state.ip() : state.ip() - 1);
  const StackFrame frame = known.frame;
  if (!is_code(frame)) {
    // A bad pointer has just been called. If it was returned to, the callers are lost.
    MachineState trial = state;
    if (!trial.step_from_entry() || !call_before(sample, trial)) return Step::kUnknown;
    state = trial;
    return Step::kCaller;
  }
  if (!interrupted && frame.place.symbols != nullptr &&
      frame.place.symbols->is_entry(frame.place.position))
    return Step::kOutermost;
  // Made code is known only as it was at the process's end.
  const bool readable = !frame.place.is_made || sample.is_last;
  if (!known.inferred && readable) {
    x86::Code code{[&](std::uint64_t address) { return symbols_.code(*process, space, address); },
                   state.is_64_bit()};
    if (frame.function != nullptr) {
      const std::uint64_t base = frame.address - frame.place.position;
      if (frame.function->kind != Function::Kind::kColdPart)
        code.start = base + frame.function->start;
      code.end = base + frame.function->end;
    }
    known.inferred = infer_rules(code, state.ip(), !interrupted);
  }
  bool lacks_memory = false;
  for (const FrameRule& rule :
       known.inferred ? std::span{*known.inferred} : std::span<FrameRule>{}) {
    if (rule.outermost) return Step::kOutermost;
    MachineState trial = state;
    if (!trial.step(rule)) {
      lacks_memory = true;
    } else if (rule.signal_frame || call_before(sample, trial)) {
      state = trial;
      return rule.signal_frame ? Step::kInterrupted : Step::kCaller;
    }
  }
  // The frame pointer might well be that of a caller, which would then be skipped.
  if (lacks_memory) return Step::kNotCopied;
  const auto doubts = [&](const auto& runtime) {
    return runtime->doubts_frame_pointer({symbols_, sample, stack_}, state);
  };
  if (frame.place.is_made && std::ranges::any_of(symbols_.runtimes(), doubts))
    return Step::kInDoubt;
  if (MachineState trial = state;
      trial.step_by_frame_pointer() &&
      (trial.ip() == 0 || is_code(look_up(process, space, trial.ip() - 1).frame))) {
    state = trial;
    return Step::kCaller;
  }
  const bool searchable = !frame.place.is_made && frame.place.symbols != nullptr;
  return searchable && search_stack(sample, state, frame) ? Step::kCaller : Step::kUnknown;
}

// Beyond the copy, the kernel's chain is good for as long as each function keeps a frame pointer.
void Unwinder::add_rest_of_chain(const Sample& sample, const MachineState& state) {
  const Process* process = sample.thread->process;
  const AddressSpace space = process->space_at(sample.time);
  const Bytes chain = state.rest_of_chain(sample);
  const auto doubts = [&](const auto& runtime) {
    return runtime->doubts_frame_chain({symbols_, sample, stack_});
  };
  std::optional<bool> in_doubt;
  for (std::size_t at = 0; at + 8 <= chain.size() && stack_.frames.size() < kMaxFrames; at += 8) {
    Known& callee = look_up(process, space, stack_.frames.back().address);
    const FrameRule* rule = rule_of(callee);
    if (rule != nullptr ? !state.keeps_frame_pointer(*rule) : !callee.frame.place.is_made) return;
    if (rule == nullptr && !in_doubt) in_doubt = std::ranges::any_of(symbols_.runtimes(), doubts);
    if (rule == nullptr && *in_doubt) return;
    stack_.frames.push_back(look_up(process, space, load<std::uint64_t>(chain, at) - 1).frame);
    stack_.frames.back().inferred = rule == nullptr;
    const FrameRule* last = rule_of(look_up(process, space, stack_.frames.back().address));
    stack_.end =
        last != nullptr && last->outermost ? Stack::End::kComplete : Stack::End::kNotCopied;
    if (stack_.end == Stack::End::kComplete) return;
  }
}

void Unwinder::add_native(const Sample& sample) {
  auto state = MachineState::of(sample);
  const std::size_t first = stack_.frames.size();
  if (!state || (sample.user_stack.empty() && !sample.is_last)) {
    add_chain(sample, false);
    if (!state || stack_.frames.size() > first) return;
  }
  const Process* process = sample.thread->process;
  const AddressSpace space = process->space_at(sample.time);

  stack_.end = Stack::End::kNotCopied;
  auto goroutine = MachineState::of_goroutine(sample);
  for (bool interrupted = true, inferred = false; stack_.frames.size() < kMaxFrames;) {
    Known& known = look_up(process, space, interrupted ? state->ip() : state->ip() - 1);
    if (!interrupted && !is_code(known.frame)) {
      const Place& last = stack_.frames.back().place;
      const bool whole =
          state->ip() == 0 || (last.symbols != nullptr && last.symbols->is_entry(last.position));
      stack_.end = whole ? Stack::End::kComplete : Stack::End::kNoUnwindInfo;
      return;
    }
    stack_.frames.push_back(known.frame);
    stack_.frames.back().sp = state->sp();
    const std::uint64_t ip = state->ip();
    const FrameRule* rule = is_code(known.frame) ? rule_of(known) : nullptr;
    if (rule != nullptr && rule->leaves_goroutine && goroutine) {
      state = std::exchange(goroutine, std::nullopt);
      stack_.frames.back().inferred = std::exchange(inferred, false);
      interrupted = true;
      continue;
    }
    Step step = Step::kNotCopied;
    if (rule == nullptr) {
      step = infer_step(sample, *state, interrupted);
    } else if (rule->outermost) {
      step = Step::kOutermost;
    } else if (state->step(*rule)) {
      step = rule->signal_frame ? Step::kInterrupted : Step::kCaller;
    }
    interrupted = step == Step::kInterrupted;
    if (interrupted || (rule != nullptr && rule->signal_frame)) {
      // A handler "returns" to the very first instruction of the signal trampoline.
      stack_.frames.back() = look_up(process, space, ip).frame;
      stack_.frames.back().signal_frame = true;
    }
    stack_.frames.back().inferred = std::exchange(inferred, rule == nullptr && !interrupted);
    interrupted |= step == Step::kCaller && rule != nullptr && rule->injected;
    if (step == Step::kCaller || interrupted) continue;
    if (step == Step::kOutermost) stack_.end = Stack::End::kComplete;
    if (step == Step::kUnknown) stack_.end = Stack::End::kNoUnwindInfo;
    if (step == Step::kInDoubt) stack_.end = Stack::End::kNoFramePointer;
    if (step == Step::kNotCopied || step == Step::kUnknown) add_rest_of_chain(sample, *state);
    return;
  }
}

void Unwinder::add_user(const Sample& sample) {
  const std::size_t first = stack_.frames.size();
  time_ = sample.time;
  add_native(sample);
  for (const auto& runtime : symbols_.runtimes()) runtime->complete(sample, stack_, first);
}

const Stack& Unwinder::recall(const NamedStack& named, bool with_kernel) {
  stack_.frames.clear();
  stack_.end = named.incomplete ? Stack::End::kNotCopied : Stack::End::kComplete;
  for (const NamedFrame* each : named.frames) {
    if (each->kernel && !with_kernel) continue;
    StackFrame& frame =
        stack_.frames.emplace_back(StackFrame::at(each->address, symbols_.named(*each)));
    frame.named = each;
    frame.kernel = each->kernel;
    frame.interpreter = each->interpreter;
    frame.interpreted = each->interpreted;
    frame.tail_call = each->tail_call;
    frame.signal_frame = each->signal_frame;
    frame.inferred = each->inferred;
  }
  return stack_;
}

const Stack& Unwinder::unwind(const Sample& sample) {
  if (sample.named != nullptr) return recall(*sample.named, true);
  stack_.frames.clear();
  stack_.end = Stack::End::kComplete;
  add_chain(sample, true);
  add_user(sample);
  return stack_;
}

const Stack& Unwinder::unwind_user(const Sample& sample) {
  if (sample.named != nullptr) return recall(*sample.named, false);
  stack_.frames.clear();
  stack_.end = Stack::End::kComplete;
  add_user(sample);
  return stack_;
}

}  // namespace itrace::decode
