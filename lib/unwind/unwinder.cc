#include "lib/unwind/unwinder.h"

#include <linux/perf_event.h>

#include "lib/base/text.h"
#include "lib/unwind/machine_state.h"

namespace itrace::decode {
namespace {

// The cache starts afresh at this size, which is some 30 MiB.
constexpr std::size_t kMaxKnownAddresses = std::size_t{1} << 18;

bool is_code(const StackFrame& frame) {
  return frame.function != nullptr ||
         (frame.place.segment != nullptr && frame.place.segment->executable);
}

}  // namespace

std::string StackFrame::name() const {
  if (function != nullptr) return function->name();
  if (kernel) return "[kernel]";
  if (place.segment == nullptr || place.segment->file->anonymous()) return "[unknown]";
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
  if (is_new) {
    StackFrame& frame = entry->second.frame;
    frame.address = address;
    frame.kernel = process == nullptr;
    frame.place = frame.kernel ? symbols_.kernel(address) : symbols_.user(*process, space, address);
    if (frame.place.symbols != nullptr) {
      frame.function = frame.place.symbols->find(frame.place.position);
    }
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

void Unwinder::add_user(const Sample& sample) {
  auto state = MachineState::of(sample);
  const std::size_t first = stack_.frames.size();
  if (!state || sample.user_stack.empty()) {
    add_chain(sample, false);
    if (!state || stack_.frames.size() > first) return;
  }
  const Process* process = sample.thread->process;
  const AddressSpace space = process->space_at(sample.time);

  stack_.end = Stack::End::kNotCopied;
  for (bool interrupted = true; stack_.frames.size() < kMaxFrames;) {
    Known& known = look_up(process, space, interrupted ? state->ip() : state->ip() - 1);
    const bool in_code = is_code(known.frame);
    if (!interrupted && !in_code) {
      stack_.end = state->ip() == 0 ? Stack::End::kComplete : Stack::End::kNoUnwindInfo;
      return;
    }
    const Place place = known.frame.place;
    if (!std::exchange(known.has_rule, true) && place.symbols != nullptr && in_code) {
      known.rule = place.symbols->frame_rule(place.position);
    }
    const FrameRule* rule = known.rule;
    interrupted = rule != nullptr && rule->signal_frame;
    // A handler "returns" to the very first instruction of the signal trampoline.
    stack_.frames.push_back(interrupted ? look_up(process, space, state->ip()).frame : known.frame);
    stack_.frames.back().signal_frame = interrupted;

    if (rule == nullptr) {
      // Outside any code, a bad pointer has just been called.
      if (in_code ? state->step_by_frame_pointer() : state->step_from_entry()) continue;
      stack_.end = Stack::End::kNoUnwindInfo;
      return;
    }
    if (rule->outermost) stack_.end = Stack::End::kComplete;
    if (rule->outermost || !state->step(*rule)) return;
  }
}

const Stack& Unwinder::unwind(const Sample& sample) {
  stack_.frames.clear();
  stack_.end = Stack::End::kComplete;
  add_chain(sample, true);
  add_user(sample);
  return stack_;
}

const Stack& Unwinder::unwind_user(const Sample& sample) {
  stack_.frames.clear();
  stack_.end = Stack::End::kComplete;
  add_user(sample);
  return stack_;
}

}  // namespace itrace::decode
