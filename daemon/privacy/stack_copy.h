// Cuts down what the kernel has copied of a thread's stack and registers.
#pragma once

#include "daemon/process/process.h"
#include "lib/perf/record.h"

namespace itrace {

struct ThreadState {
  std::uint64_t registers_abi = 0;
  Bytes registers;  // Those of kUserRegisters.
  Bytes stack;      // From the stack pointer up.

  std::uint64_t ip() const;
  std::uint64_t sp() const;
};

// The stack, without the arguments and environment that lie at the top of a main thread's.
Bytes below_arguments(const ThreadState& state);

// Whether a sample in the kernel may have caught an exec half done. The registers are then the old
// program's and the memory is the new one's, with its environment and nothing to mark where that
// is.
bool may_be_in_exec(const ThreadState& state, const Origin& origin, const ProcessSet& processes);

// A sample of `attr` with its times and code addresses alone. `code` are the process's regions.
std::string without_memory(const perf_event_attr& attr, Bytes record, const SampleParts& parts,
                           const std::vector<const Region*>& code);

// Those of SampleParts::user_chain(), for as long as they are in `code`.
Bytes return_addresses(Bytes user_chain, const std::vector<const Region*>& code);

}  // namespace itrace
