// The BPF programs of one source file, loaded and attached. Loop thread only.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include <set>
#include "lib/base/bytes.h"
#include "lib/base/fd.h"

namespace itrace {

// They need BTF, and CAP_BPF with CAP_PERFMON.
class BpfPrograms {
 public:
  // By a key that no other version of the programs has, from `first_key` on.
  using Descriptors = std::map<std::uint64_t, UniqueFd>;

  // It loads nothing if `held` has the same programs, since those have been running, with their
  // maps. The programs named in `left_out` are not for this kernel.
  static Result<BpfPrograms> open(Bytes object, std::uint64_t first_key, const Descriptors& held,
                                  const std::set<std::string>& left_out = {});

  // `events` are PERF_COUNT_SW_BPF_OUTPUT events, by CPU. It lets go of all earlier ones. Nothing
  // is reported on a CPU that has none.
  Result<> connect(const char* rings, const std::map<int, int>& events) const;
  // Sets the only entry of the map "settings".
  void configure(Bytes settings) const;
  // Of a program or a map.
  int fd(const std::string& name) const { return descriptors_.at(keys_.at(name)).get(); }
  // The programs run for as long as anybody holds these.
  const Descriptors& descriptors() const { return descriptors_; }

 private:
  std::map<std::string, std::uint64_t> keys_;
  Descriptors descriptors_;
};

// Those of death.bpf.c, whose rings are "last_rings" and those of notices.bpf.h.
Result<BpfPrograms> open_death_watch(std::uint64_t first_key, const BpfPrograms::Descriptors& held);

// Those of samples.bpf.c, whose rings are "runtime_rings".
Result<BpfPrograms> open_sample_watch(std::uint64_t first_key,
                                      const BpfPrograms::Descriptors& held);

// Those of execs.bpf.c and exits.bpf.c, which no keeper holds.
Result<BpfPrograms> open_exec_watch();
Result<BpfPrograms> open_exit_watch();

}  // namespace itrace
