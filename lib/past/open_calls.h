// The calls that have yet to return, as a thread's instructions are followed forwards.
#pragma once

#include <optional>
#include <vector>

#include "lib/arch/x86/effects.h"
#include "lib/recording/address_space.h"

namespace itrace::past {

using Node = std::uint32_t;  // In FlowGraph::values.

// A call is matched with a return only on the same stack. Where that is in doubt, all are
// forgotten.
class OpenCalls {
 public:
  struct Call {
    std::uint64_t return_address = 0;
    Node stack = 0;  // The caller's two registers.
    Node frame_pointer = 0;
    std::optional<std::uint64_t> argument;  // The first, if it is a constant.
    unsigned stack_copies = 0;  // A bit for each register that the callee has set from %rsp.
  };

  const std::vector<Call>& calls() const { return calls_; }

  void call(const Call& call);
  void save_stack(x86::Slot copy);
  // From that register, or from anywhere.
  void set_stack(std::optional<x86::Slot> copy);

  struct Arrival {
    std::optional<Call> ended;  // Its caller goes on at `ip`.
    bool changed_stack = false;
  };
  // By a return, or else by an indirect jump.
  Arrival arrive(std::uint64_t ip, bool returns, decode::AddressSpace space);

 private:
  struct Setjmp {
    std::size_t depth;
    Call call;
  };

  Arrival land(std::uint64_t ip, decode::AddressSpace space);
  void keep(std::size_t depth);

  std::vector<Call> calls_;
  std::vector<Setjmp> setjmps_;  // The calls that may have been one, by callers that still run.
  bool stack_has_changed_ = false;
};

}  // namespace itrace::past
