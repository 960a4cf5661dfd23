// The source `runtimes`: what daemon/bpf/samples.bpf.c adds to each sample of a Python or Go
// program.
#pragma once

#include "daemon/bpf/programs.h"
#include "daemon/sources/source.h"

namespace itrace {

const Source& runtimes_source();

// Keeps that program in step with its rings and those of the samples. Loop thread only.
class RuntimeControl {
 public:
  // It sets what `abilities` say of the watch. `rings` must outlive it.
  RuntimeControl(Result<BpfPrograms> watch, RingSet& rings, State& state, Abilities& abilities);

  // What is not recorded, and why. Empty if all is well.
  const std::string& problem() const { return problem_; }

 private:
  void connect();

  const Result<BpfPrograms> watch_;
  const RingSet& rings_;
  std::string problem_;
};

}  // namespace itrace
