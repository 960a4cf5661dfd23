#include "lib/pt/call_stack.h"

#include <algorithm>

#include "lib/pt/landing_pad.h"

namespace itrace::decode {
namespace {

using Kind = Step::Kind;
using Role = Routine::Role;

constexpr std::size_t kCreditPerStep = 64;
constexpr std::size_t kMaxLandingPads = 4096;
// A restarted system call resumes at its own instruction.
constexpr std::uint64_t kSyscallSize = 2;

bool is_known(const Routine& routine) { return routine.role != Role::kUnknown; }

}  // namespace

bool CallStack::is_expected(std::uint64_t address) const {
  const auto fits = [&](std::uint64_t expected) {
    return expected != 0 && (address == expected || address + kSyscallSize == expected);
  };
  return fits(resume_) || fits(interrupted_.value_or(0));
}

void CallStack::apply(const Step& step, Time time) {
  step_ = step;
  time_ = time;
  credit_ += kCreditPerStep;
  switch (step.kind) {
    case Kind::kBegin:
      return begin();
    case Kind::kEnd:
      resume_ = step.to;
      return;
    case Kind::kGap:
      in_gap_ = true;
      interrupted_.reset();
      step_.to = 0;
      if (!frames_.empty()) announce(frames_.back());
      return;
    case Kind::kCall:
    case Kind::kInterrupt:
      return call();
    case Kind::kReturn:
      return return_from();
    case Kind::kJump:
    case Kind::kConditionalJump:
    case Kind::kIndirectJump:
      return jump(step.kind == Kind::kIndirectJump);
  }
}

void CallStack::finish() {
  step_ = {};
  while (!frames_.empty()) pop(Cause::kEnd);
}

void CallStack::begin() {
  step_.from = 0;
  const bool after_gap = std::exchange(in_gap_, false);
  if (frames_.empty()) {
    first_time_ = time_;
    return restart(0);
  }
  if (after_gap) return find_after_gap();
  if (is_expected(step_.to)) {
    if (step_.to != resume_) interrupted_.reset();
    return;
  }
  const auto interrupted = std::exchange(interrupted_, std::nullopt);
  if (step_.at_entry || (!is_known(*step_.routine) && !interrupted)) {
    announce(frames_.back());
    Frame handler = unseen(Cause::kSignal);
    handler.return_address = interrupted.value_or(resume_);
    handler.called = handler.signal = true;
    push(handler);
  } else if (step_.routine != frames_.back().at && !transfer()) {
    // A handler has changed the context to which it returns.
    frames_.back().at = step_.routine;
  }
}

void CallStack::find_after_gap() {
  if (const auto found = search([&](Index i) { return frames_[i].at == step_.routine; })) {
    unwind_to(*found, Cause::kGap);
  } else {
    push(unseen(Cause::kGap));
  }
  doubtful_ = frames_.size();
}

void CallStack::call() {
  Frame& caller = frames_.back();
  announce(caller);
  const bool hidden = !step_.at_entry && step_.routine == caller.at && is_known(*step_.routine);
  if (frames_.size() == kMaxFrames) start_afresh();
  // It is made in place, since this runs for every call.
  Frame& frame = frames_.emplace_back();
  frame.routine = frame.at = step_.routine;
  frame.start = time_;
  frame.cause = step_.kind == Kind::kInterrupt ? Cause::kSignal : Cause::kCall;
  frame.return_address = step_.from + step_.size;
  frame.called = true;
  frame.hidden = hidden;
  settle(frame);
}

void CallStack::return_from() {
  const Frame& top = frames_.back();
  if (top.signal) {
    // To the trampoline that calls sigreturn, which is no frame of the program's.
    interrupted_ = top.return_address;
    return pop(Cause::kCall);
  }
  if (returns_here(top)) {
    if (top.at->role == Role::kSwitchesContext) switched_ = frames_.size();
    pop(Cause::kCall);
    frames_.back().at = step_.routine;
    return;
  }
  if (top.hidden) {
    pop(Cause::kCall);
    return jump(true);
  }
  if (top.at->role == Role::kSwitchesContext && transfer()) return;
  // Nothing returns to a function's start: this is a jump, made with push and ret.
  if (step_.at_entry) return tail_call();

  const bool doubtful = frames_.size() <= doubtful_;
  if (doubtful && step_.routine == top.at && top.return_address != 0) {
    // A level of recursion that began during the gap.
    push(unseen(Cause::kGap));
    return pop(Cause::kCall);
  }
  if (top.return_address == 0) return return_to_unseen_caller();
  if (frames_.size() <= switched_) return change_context();
  if (const auto found = search([&](Index i) { return returns_here(frames_[i]); })) {
    const Cause cause = doubtful ? Cause::kGap : Cause::kUnwind;
    unwind_to(*found, cause);
    return pop(Cause::kCall);
  }
  if (!transfer()) return_to_unseen_caller();
}

void CallStack::return_to_unseen_caller() {
  const Frame top = frames_.back();
  if (frames_.size() == 1) {
    pop(Cause::kCall);
    return restart(top.depth - 1);
  }
  const bool doubtful = frames_.size() <= doubtful_;
  pop(Cause::kCall);
  // The caller may be any frame that is still open, or one between.
  const auto found = search([&](Index i) { return frames_[i].at == step_.routine; });
  if (frames_.back().routine == nullptr) {
    frames_.back().routine = frames_.back().at = step_.routine;
  } else if (found && (!top.context || *found + 1 == frames_.size())) {
    unwind_to(*found, doubtful ? Cause::kGap : Cause::kUnwind);
  } else {
    Frame caller = unseen(top.context ? Cause::kSwitch : Cause::kGap);
    caller.context = top.context;
    push(caller);
  }
  if (doubtful) doubtful_ = frames_.size();
}

void CallStack::jump(bool indirect) {
  Frame& top = frames_.back();
  const Routine& target = *step_.routine;
  if (!top.announced && !top.hidden && frames_.size() > 1) {
    // Out of a stub: this is the function that was called, unless the stub names it better.
    top.at = &target;
    if (target.role == Role::kStub) return;
    if (is_known(target) && target.role != Role::kUnnamed) top.routine = &target;
    announce(top);
    return;
  }
  if (indirect && top.at->role == Role::kSwitchesContext && transfer()) return;
  // Without symbols, a function's cold part looks like a function that is entered conditionally.
  const bool cold = step_.kind == Kind::kConditionalJump && target.role == Role::kUnnamed;
  if ((step_.at_entry && !cold) || target.role == Role::kStub) return tail_call();
  if (indirect && &target != top.routine && transfer()) return;
  if (target.file != top.at->file) return tail_call();
  top.at = &target;
}

void CallStack::tail_call() {
  while (frames_.back().hidden) pop(Cause::kTailCall);
  const Frame replaced = frames_.back();
  pop(Cause::kTailCall);
  if (frames_.empty()) {
    // The frame beneath has no routine until a return shows which it is.
    restart(replaced.depth - 1);
    frames_.back().routine = frames_.back().at = nullptr;
  }
  Frame frame = unseen(Cause::kTailCall);
  frame.return_address = replaced.return_address;
  frame.signal = replaced.signal;
  frame.context = replaced.context;
  frame.called = true;
  push(frame);
}

// Explains an arrival that is neither a call nor the return from the top frame.
bool CallStack::transfer() {
  const std::uint64_t to = step_.to;
  if (const auto found = search([&](Index i) { return to != 0 && frames_[i].landing == to; })) {
    unwind_to(*found, Cause::kUnwind);
    return true;
  }
  if (frames_.back().at->role == Role::kSwitchesContext) {
    change_context();
    return true;
  }
  if (const auto handler = find_handler()) {
    unwind_to(*handler, Cause::kUnwind);
    return true;
  }
  if (!is_near_top(Role::kUnwinds) && !is_near_top(Role::kResumesUnwinding)) return false;
  // To a frame that is older than the trace.
  const std::int32_t depth = frames_.front().depth;
  unwind_to(0, Cause::kUnwind);
  pop(Cause::kUnwind);
  restart(depth - 1);
  return true;
}

// The frame in which an exception lands. In a recursive function, only its tables can tell which.
std::optional<CallStack::Index> CallStack::find_handler() {
  // A frame that has run its cleanups and resumed the exception is not the one to catch it.
  const auto may_catch = [&](Index i) {
    return frames_[i].at == step_.routine &&
           (i + 1 == frames_.size() || frames_[i + 1].routine->role != Role::kResumesUnwinding);
  };
  const auto nearest = search(may_catch);
  if (!nearest) return std::nullopt;
  const AddressSpace space = thread_.process->space_at(time_);

  const auto exact = search([&](Index i) {
    if (i + 1 == frames_.size() || !may_catch(i)) return false;
    const std::uint64_t site = frames_[i + 1].return_address;
    if (landing_pads_.size() > kMaxLandingPads) landing_pads_.clear();
    const auto [pad, is_new] = landing_pads_.try_emplace(site);
    if (is_new) pad->second = landing_pad(space, site).value_or(0);
    return pad->second == step_.to;
  });
  return exact ? exact : nearest;
}

// Control has gone to the thread's own stack, to a suspended coroutine, or to a new one.
void CallStack::change_context() {
  if (const auto found = search([&](Index i) { return returns_here(frames_[i]); })) {
    unwind_to(*found, Cause::kSwitch);
    pop(Cause::kCall);
  } else if (!resume_context()) {
    Frame first = unseen(Cause::kSwitch);
    first.called = step_.at_entry;
    switch_to({first});
  }
  switched_ = frames_.size();
}

bool CallStack::resume_context() {
  for (auto context = suspended_.begin(); context != suspended_.end() && credit_ > 0; ++context) {
    credit_ -= std::min(credit_, context->size());
    const auto returning = std::find_if(context->rbegin(), context->rend() - 1,
                                        [&](const Frame& frame) { return returns_here(frame); });
    if (returning == context->rend() - 1) continue;
    std::vector<Frame> frames{context->begin(), returning.base() - 1};
    suspended_frames_ -= context->size();
    suspended_.erase(context);
    switch_to(std::move(frames));
    return true;
  }
  return false;
}

// A coroutine's frames stand on those of the thread's own stack, in place of the last coroutine's.
void CallStack::switch_to(std::vector<Frame> frames) {
  if (context_) suspend(*context_);
  frames.front().context = true;
  for (Frame& frame : frames) {
    frame.cause = Cause::kSwitch;
    frame.start = time_;
    frame.announced = false;
    push(frame);
  }
}

void CallStack::suspend(Index first) {
  std::vector<Frame> frames{frames_.begin() + static_cast<std::ptrdiff_t>(first), frames_.end()};
  while (frames_.size() > first) pop(Cause::kSwitch);
  for (Frame& frame : frames) {
    frame.called = false;
    frame.resumed = true;
  }
  suspended_frames_ += frames.size();
  suspended_.push_back(std::move(frames));
  for (; suspended_frames_ > kMaxSuspendedFrames; suspended_.pop_front()) {
    suspended_frames_ -= suspended_.front().size();
  }
}

// Makes the frame at `index` the top one.
void CallStack::unwind_to(Index index, Cause cause) {
  if (context_ && *context_ > index && cause != Cause::kGap) suspend(*context_);
  while (frames_.size() > index + 1) pop(cause);
}

void CallStack::push(Frame frame) {
  if (frames_.size() == kMaxFrames) start_afresh();
  settle(frames_.emplace_back(frame));
}

void CallStack::settle(Frame& top) {
  top.depth = (&top - 1)->depth + (top.hidden ? 0 : 1);
  if (top.context) context_ = frames_.size() - 1;
  from_ = step_.from;
  if (top.routine->role != Role::kStub) announce(top);
}

void CallStack::start_afresh() {
  const Step step = step_;
  const std::int32_t depth = frames_.back().depth;
  finish();
  step_ = step;
  first_time_ = time_;
  restart(depth);
}

void CallStack::announce(Frame& frame) {
  if (frame.announced || frame.hidden) return;
  frame.announced = true;
  frame.start = time_;
  if (frame.routine->role == Role::kSetjmp) (&frame - 1)->landing = frame.return_address;

  FrameEvent entry = event(frame, frame.cause);
  entry.from = from_;
  sink_.enter(entry);
}

void CallStack::pop(Cause cause) {
  Frame& frame = frames_.back();
  announce(frame);
  if (!frame.hidden && frame.routine != nullptr) {
    sink_.leave(event(frame, cause));
  }
  if (frame.context) context_.reset();
  frames_.pop_back();
  doubtful_ = std::min(doubtful_, frames_.size());
  switched_ = std::min(switched_, frames_.size());
}

void CallStack::restart(std::int32_t depth) {
  Frame& frame = frames_.emplace_back(unseen(Cause::kCall));
  frame.start = first_time_;
  frame.depth = depth;
  frame.announced = true;
}

CallStack::Frame CallStack::unseen(Cause cause) const {
  return {.routine = step_.routine, .at = step_.routine, .start = time_, .cause = cause};
}

FrameEvent CallStack::event(const Frame& frame, Cause cause) const {
  return {&thread_, frame.routine, time_,         frame.start, frame.depth,
          cause,    frame.called,  frame.resumed, step_.from,  step_.to};
}

// The innermost frame that passes the test.
template <typename Test>
std::optional<CallStack::Index> CallStack::search(const Test& test) {
  credit_ += kCreditPerStep;
  for (Index i = frames_.size(); i-- > 0 && credit_ > 0; --credit_) {
    if (test(i)) return i;
  }
  return std::nullopt;
}

bool CallStack::returns_here(const Frame& frame) const {
  return frame.return_address != 0 && frame.return_address == step_.to;
}

bool CallStack::is_near_top(Role role) const {
  const auto near = static_cast<std::ptrdiff_t>(std::min<std::size_t>(frames_.size(), 3));
  return std::any_of(frames_.end() - near, frames_.end(), [role](const Frame& frame) {
    return frame.routine != nullptr && frame.routine->role == role;
  });
}

}  // namespace itrace::decode
