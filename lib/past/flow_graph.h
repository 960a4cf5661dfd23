// A stretch of a thread's instructions, as a graph of all the values that they made and used.
#pragma once

#include <array>

#include <vector>

#include "lib/past/bits.h"
#include "lib/past/code.h"
#include "lib/past/open_calls.h"
#include "lib/past/trail.h"

namespace itrace::past {

struct FlowGraph {
  // The instructions from `oldest` on, until the thread has come to `newest`.
  FlowGraph(Code& code, const Trail& trail, const decode::Thread& thread, Distance oldest,
            Distance newest);

  // Of a load or store, `to` is the value and `a` the address.
  struct Operation {
    const x86::Effect* effect;
    Node to;
    Node a;
    Node b;
    std::uint32_t distance;  // Of its instruction.
  };
  struct Definition {
    std::uint32_t distance;  // From where on the register has it.
    Node node;
    bool is_result;  // Of an instruction, and not of a break.
  };

  Node node_of(x86::Slot slot, Distance distance) const;
  Node node_at_arrival(x86::Slot slot, Distance distance) const;

  std::vector<Bits> values;
  std::vector<Operation> operations;  // In the order in which they ran.
  std::array<std::vector<Definition>, x86::kGeneralRegisters> definitions;
  // Each has one function's frame pointer, before and after the calls that it made.
  std::vector<std::vector<Node>> frame_pointers;
  std::vector<OpenCalls::Call> open_calls;  // At the end.
  // Where the stack pointer may have been set to anything.
  std::vector<Distance> stack_changes;
  std::vector<Distance> gaps;  // Each lies just before that place.
};

}  // namespace itrace::past
