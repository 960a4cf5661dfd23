// The programs of waits.bpf.c. Safe on any thread, but each iterator is for one at a time.
#pragma once

#include <functional>
#include <vector>

#include "daemon/bpf/programs.h"
#include "daemon/bpf/wait_records.h"

namespace itrace {

// Its rings are "turn_rings" and "wait_rings".
class WaitWatch : public BpfPrograms {
 public:
  // It says whether to go on.
  using Visit = std::function<bool(Bytes record)>;

  static Result<WaitWatch> open(std::uint64_t first_key, const Descriptors& held);

  // Whether the kernel has a place where a thread that has slept can copy its stack.
  bool has_stacks() const { return has_stacks_; }

  // Has the CPU write its latest turns into its ring.
  void write_open_batch(int cpu) const;

  // Each thread of the processes, or with `others` of all but those, as a wait_head and what
  // follows it. `serial` must be new for each set of processes. `visit_runtime` gets the records of
  // runtime_records.h, and none are made if it is empty.
  Result<> read_threads(std::uint64_t serial, const std::vector<std::int32_t>& pids, bool others,
                        const Visit& visit, std::function<void(Bytes)> visit_runtime) const;
  // Who has the other ends of the pipes and sockets that the threads of the latest serial wait on.
  Result<> read_holders(const std::function<bool(const wait_holder&)>& visit) const;
  Result<> read_stalls(const stall_order& order,
                       const std::function<bool(const stall_report&)>& visit) const;

 private:
  WaitWatch(BpfPrograms programs, bool has_stacks)
      : BpfPrograms(std::move(programs)), has_stacks_(has_stacks) {}
  // `size_of` tells a record's size from its first `least` bytes.
  Result<> iterate(const char* program, std::size_t least,
                   const std::function<std::size_t(Bytes)>& size_of, const Visit& visit) const;
  template <typename Record>
  Result<> iterate(const char* program, const std::function<bool(const Record&)>& visit) const;

  bool has_stacks_;
};

}  // namespace itrace
