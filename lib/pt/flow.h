// Control flow from Intel PT: instructions, calls, returns and gaps, thread by thread.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "lib/recording/filter.h"
#include "lib/recording/recording.h"

namespace itrace::decode {

// How far a trace's times may be from those of samples and switches, where the two clocks drift.
inline constexpr Time kClockDrift = 5'000'000;

// One object for each function, so its address identifies it. Valid as long as the FlowDecoder.
struct Routine {
  enum class Role : std::uint8_t {
    kPlain,
    kUnknown,  // Stands for all code of a file whose functions are not known.
    kUnnamed,  // Known only from the unwind tables, and so perhaps part of another.
    kStub,     // In a PLT.
    kSetjmp,
    kUnwinds,  // longjmp, or the throwing of an exception.
    kResumesUnwinding,
    kSwitchesContext,
  };

  std::string name;                // Demangled and printable; never empty.
  const CodeFile* file = nullptr;  // Null where nothing is mapped.
  Role role = Role::kPlain;
};

// A frame begins or ends.
struct FrameEvent {
  enum class Cause : std::uint8_t {
    kCall,      // A call or return instruction.
    kTailCall,  // A jump: one frame ends and another begins in its place.
    kSignal,    // A signal handler begins.
    kUnwind,    // Ended by an exception or longjmp.
    kSwitch,    // Suspended or resumed by a switch of user contexts; not a call or return.
    kGap,       // Found to have ended, or begun, during a gap.
    kEnd,       // Still open where the thread's trace ends; not a return.
  };

  const Thread* thread = nullptr;
  const Routine* routine = nullptr;  // The one entered or left.
  Time time = 0;                     // Never decreases within a thread.
  // When the frame began. For one that is older than the trace, when the thread's trace begins.
  Time start = 0;
  // Of the frame, counted from the one that the thread's trace begins in, so it may be negative.
  std::int32_t depth = 0;
  Cause cause = Cause::kCall;
  // The frame's call is in the trace. One that was found after a gap or a switch is entered
  // without it. One that is older than the trace is never entered: it is only left, when no
  // entered frame is open. The last event of a thread leaves the outermost frame that was seen.
  bool called = false;
  // The frame has been left before, when its context was suspended.
  bool resumed = false;
  std::uint64_t from = 0;  // The instruction that made the transfer, or zero.
  std::uint64_t to = 0;    // Where it led, or zero.
};

struct Gap {
  enum class Reason : std::uint8_t {
    kOverflow,     // The CPU dropped packets, or they were cut out for privacy.
    kMissingCode,  // The code that ran is not available.
    kDamaged,      // The packets are corrupt, or do not fit the code.
    kNotRecorded,  // The thread ran where the trace has no history.
  };

  const Thread* thread = nullptr;
  Time time = 0;
  Reason reason = Reason::kDamaged;
  std::string detail;  // Printable: "no code at 0x7f31c2a04950 in /usr/lib/libfoo.so".
};

// Instructions that ran one after another.
struct Stretch {
  const Thread* thread = nullptr;
  std::span<const std::uint64_t> ips;  // May be empty.
  Time start = 0;
  Time end = 0;
  std::uint64_t next_ip = 0;  // Where the last one led. Zero if that is unknown.
  bool stops = false;         // The thread's next stretch does not follow straight on.
};

// Called on the thread that runs the decoder. Each thread's events come in order; those of
// different threads interleave in stretches, ordered by their start.
class FlowSink {
 public:
  virtual ~FlowSink() = default;
  virtual void enter(const FrameEvent& /*event*/) {}
  virtual void leave(const FrameEvent& /*event*/) {}
  // Gaps with no instruction between them are one gap.
  virtual void gap(const Gap& /*gap*/) {}
  virtual void instructions(const Stretch& /*stretch*/) {}
  // Asked now and then; true ends the decoding early.
  virtual bool done() const { return false; }
};

struct FlowOptions {
  enum class Detail : std::uint8_t {
    kCounts,        // Only gap() is called.
    kCalls,         // Also enter() and leave().
    kInstructions,  // gap() and instructions().
  };

  Detail detail = Detail::kCalls;
  // Zero means every core. The result is the same for any number.
  unsigned jobs = 0;
  // Told how many bytes of trace are decoded, out of how many. Called like the sink.
  std::function<void(std::uint64_t done, std::uint64_t total)> progress;
};

struct FlowTotals {
  struct PerThread {
    std::uint64_t instructions = 0;
    std::uint64_t gaps = 0;
    Time start = 0;
    Time end = 0;
    std::uint64_t last_ip = 0;  // Where the trace leaves the thread; zero after a gap.
  };

  std::uint64_t instructions = 0;
  std::uint64_t gaps = 0;
  std::vector<PerThread> threads;  // By Thread::index.
};

class SymbolIndex;

// Damaged trace is never an error, only a gap. Memory is bounded by the number of CPUs and jobs,
// whatever the length of the trace.
class FlowDecoder {
 public:
  // Both must outlive the decoder.
  FlowDecoder(const Recording& recording, const SymbolIndex& symbols);
  ~FlowDecoder();

  FlowTotals decode(const Filter& filter, const FlowOptions& options, FlowSink& sink);

  // Gives the sink the end of one thread's trace up to `until`: at least `events` calls and
  // returns, or instructions, if there are that many, and often more. Its cost does not depend on
  // the rest.
  FlowTotals decode_last(const Thread& thread, Time until, std::size_t events, FlowSink& sink,
                         FlowOptions::Detail detail = FlowOptions::Detail::kCalls);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace itrace::decode
