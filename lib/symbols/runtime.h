// What a language's runtime knows about its programs. lib/runtimes has one for each.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "lib/recording/recording.h"
#include "lib/symbols/symbol_file.h"

namespace itrace::decode {

class MachineState;
class SymbolIndex;
struct Stack;
struct StackFrame;

// One is made for each recording. Safe on any thread. Each method does nothing for the programs of
// other languages.
class Runtime {
 public:
  struct Role {
    std::string_view language;
    bool is_runtime = false;  // The code is the language's own, and not the user's.
  };
  struct Panic {
    std::string kind;     // As in a report. Empty if it may be one that the program had caught.
    std::string message;  // These two are untrusted text.
    std::string place;
  };
  // A sample and its user stack, as far as that is known yet.
  struct Scene {
    const SymbolIndex& symbols;
    const Sample& sample;
    const Stack& stack;
  };

  virtual ~Runtime() = default;

  // It may wrap the file's symbols, to add its own.
  virtual void extend(const CodeFile& /*file*/, std::unique_ptr<SymbolFile>& /*symbols*/) const {}
  // The names of the process's code that is in no file. May be null.
  virtual const SymbolFile* names_of_made_code(const Process& /*process*/) const { return nullptr; }

  // For a stack that so far ends in such code, with `state` in that frame: whether the frame
  // pointer may belong to a caller, which following it would skip.
  virtual bool doubts_frame_pointer(const Scene& /*scene*/, const MachineState& /*state*/) const {
    return false;
  }
  // The same for all frames of such code beyond the stack's copy.
  virtual bool doubts_frame_chain(const Scene& /*scene*/) const { return false; }

  // Adds the calls that are not native ones. The user's frames begin at `first`.
  virtual void complete(const Sample& /*sample*/, Stack& /*stack*/, std::size_t /*first*/) const {}
  // For a frame, or a function that is inlined in it.
  virtual void classify(const StackFrame& /*frame*/, const SourceFrame& /*source*/,
                        Role& /*role*/) const {}

  // For the thread that has ended its process.
  virtual std::optional<Panic> find_panic(const Scene& /*scene*/) const { return std::nullopt; }
  // A sentence on why frames lack their names or callers, and what would give them. May be empty.
  virtual std::string advise(const Scene& /*scene*/) const { return {}; }
};

using Runtimes = std::vector<std::unique_ptr<Runtime>>;

}  // namespace itrace::decode
