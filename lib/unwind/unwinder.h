// From a sample to its call stack.
#pragma once

#include <cstdint>
#include <string>
#include <unordered_map>
#include <vector>

#include "lib/recording/recording.h"
#include "lib/symbols/symbol_index.h"
#include "lib/unwind/machine_state.h"

namespace itrace::decode {

struct StackFrame {
  // Inside the instruction that was running. In a caller, that is the return address less one.
  std::uint64_t address = 0;
  Place place;
  const Function* function = nullptr;  // Null if unknown.
  bool kernel = false;
  bool signal_frame = false;  // A handler returns through it to the code that it interrupted.
  bool inferred = false;      // Its callee has no unwind information.
  bool tail_call = false;     // It was no longer on the stack. Then `address` is that of its jump,
  bool place_known = true;    // unless that is in doubt.
  bool interpreted = false;   // It is a call in an interpreted language, and has no address.
  bool interpreter = false;   // It is native code that runs such calls.
  std::uint64_t sp = 0;       // Zero if unknown.
  const NamedFrame* named = nullptr;  // Set for one that was named beforehand.

  static StackFrame at(std::uint64_t address, const Place& place);
  // The function's name, or else "[libfoo.so]", "[kernel]" or "[unknown]". Printable.
  std::string name() const;
  // Null where nothing is known to be mapped.
  const CodeFile* file() const { return place.segment != nullptr ? place.segment->file : nullptr; }
  // Equal for frames that have the same name for the same reason.
  const void* identity() const;
};

struct Stack {
  enum class End : std::uint8_t {
    kComplete,         // Or as complete as the kernel's own call chain was.
    kNotCopied,        // The callers lie beyond the recorded part of the stack.
    kNoUnwindInfo,     // The outermost frame's code is missing, or says nothing about its caller.
    kNoFramePointer,   // It is a JIT's code, whose frame pointer might skip a caller.
    kOnlyInterpreted,  // The interpreted calls are all there, but not the outer native ones.
    kInterpreterDamaged,  // The outer interpreted calls could not be read.
  };

  std::vector<StackFrame> frames;  // Innermost first, and so the kernel's before the user's.
  End end = End::kComplete;
};

// Unwinds a copied stack by the code's call frame information. Where there is none, it tries the
// code's instructions, then the frame pointer, then a search of the stack. A sample without a copy
// gives the chain that the kernel recorded. For one thread at a time; several may share the index.
class Unwinder {
 public:
  static constexpr std::size_t kMaxFrames = 4096;

  // `symbols` must outlive the unwinder and its stacks.
  explicit Unwinder(const SymbolIndex& symbols) : symbols_(symbols) {}

  // Valid until the next call. The user's part is left out unless the sample has one.
  const Stack& unwind(const Sample& sample);
  // The same without the kernel's part, whose symbols are then never loaded.
  const Stack& unwind_user(const Sample& sample);

 private:
  struct Key {
    const Process* process;
    const void* space;
    std::uint64_t address;
    bool operator==(const Key&) const = default;
  };
  struct KeyHash {
    std::size_t operator()(const Key& key) const;
  };
  struct Known {
    StackFrame frame;
    const FrameRule* rule = nullptr;
    bool has_rule = false;  // It has been looked up.
    std::optional<std::vector<FrameRule>> inferred;
  };

  // A null process means the kernel. Valid until the next call.
  Known& look_up(const Process* process, AddressSpace space, std::uint64_t address);
  void add_chain(const Sample& sample, bool kernel);
  void add_user(const Sample& sample);
  void add_native(const Sample& sample);
  const Stack& recall(const NamedStack& named, bool with_kernel);
  void add_rest_of_chain(const Sample& sample, const MachineState& state);
  static const FrameRule* rule_of(Known& known);
  enum class Step : std::uint8_t {
    kCaller,
    kInterrupted,
    kOutermost,
    kNotCopied,
    kUnknown,
    kInDoubt
  };
  Step infer_step(const Sample& sample, MachineState& state, bool interrupted);
  bool search_stack(const Sample& sample, MachineState& state, const StackFrame& callee);
  // Where the call before that address leads; zero if that is not known; null if there is none.
  std::optional<std::uint64_t> call_before(const Sample& sample, const MachineState& state) const;

  const SymbolIndex& symbols_;
  std::unordered_map<Key, Known, KeyHash> known_;
  Stack stack_;
  Time time_ = 0;  // Of the sample that is being unwound.
};

}  // namespace itrace::decode
