// Rebuilds one thread's call stack from its steps.
//
// A trace has no stack pointer, so frames are matched by their return addresses. Whatever does not
// match is explained by the likeliest of: a tail call, an exception or longjmp, a signal, a switch
// of user contexts, or a frame whose call was not seen. No explanation ever adds a call.
#pragma once

#include <cstdint>
#include <list>
#include <optional>
#include <unordered_map>
#include <vector>

#include "lib/pt/flow.h"
#include "lib/pt/steps.h"

namespace itrace::decode {

class CallStack {
 public:
  static constexpr std::size_t kMaxFrames = 1 << 20;
  static constexpr std::size_t kMaxSuspendedFrames = 1 << 18;

  CallStack(const Thread& thread, FlowSink& sink) : thread_(thread), sink_(sink) {}

  // `time` stands for the step's own, and never decreases.
  void apply(const Step& step, Time time);
  // Leaves every open frame.
  void finish();

 private:
  using Cause = FrameEvent::Cause;
  using Index = std::size_t;

  struct Frame {
    const Routine* routine = nullptr;  // As it was announced.
    const Routine* at = nullptr;       // Where it runs now, after jumps that were not calls.
    std::uint64_t return_address = 0;  // Zero if its call was not seen.
    std::uint64_t landing = 0;         // Where its last setjmp returned.
    Time start = 0;
    std::int32_t depth = 0;
    Cause cause = Cause::kCall;
    bool announced = false;  // Not while it is in a PLT stub.
    bool hidden = false;     // A call within a function, as in a retpoline.
    bool called = false;
    bool resumed = false;
    bool signal = false;
    bool context = false;  // The outermost frame of a coroutine.
  };

  void begin();
  void call();
  void return_from();
  void jump(bool indirect);
  void tail_call();
  void find_after_gap();
  void return_to_unseen_caller();
  bool transfer();
  void change_context();
  bool resume_context();
  std::optional<Index> find_handler();
  void switch_to(std::vector<Frame> frames);
  void unwind_to(Index index, Cause cause);
  void suspend(Index first);

  void push(Frame frame);
  void settle(Frame& top);
  void start_afresh();
  void pop(Cause cause);
  void announce(Frame& frame);
  void restart(std::int32_t depth);
  Frame unseen(Cause cause) const;
  FrameEvent event(const Frame& frame, Cause cause) const;
  template <typename Test>
  std::optional<Index> search(const Test& test);
  bool returns_here(const Frame& frame) const;
  bool is_near_top(Routine::Role role) const;
  bool is_expected(std::uint64_t address) const;

  const Thread& thread_;
  FlowSink& sink_;
  // Never empty once begun. The first is older than the trace.
  std::vector<Frame> frames_;
  std::list<std::vector<Frame>> suspended_;  // Coroutines, the longest waiting first.
  std::size_t suspended_frames_ = 0;
  std::optional<Index> context_;  // Where the running coroutine's frames begin.

  Step step_;
  Time time_ = 0;
  Time first_time_ = 0;
  std::uint64_t from_ = 0;  // The branch that led into the stub on top.
  std::uint64_t resume_ = 0;
  // Set from a handler's return until sigreturn has put the thread back there.
  std::optional<std::uint64_t> interrupted_;
  bool in_gap_ = false;
  // So many frames date from before the last gap, and may have unseen ones on top.
  std::size_t doubtful_ = 0;
  // So many date from before the last switch of contexts, which may have led to their like.
  std::size_t switched_ = 0;
  std::unordered_map<std::uint64_t, std::uint64_t> landing_pads_;  // By return address.
  // Searches are paid for by steps, so that no trace takes quadratic time.
  std::size_t credit_ = 0;
};

}  // namespace itrace::decode
