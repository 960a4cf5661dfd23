// Knows a crash again without unwinding, which the daemon must not do, and which would come too
// late to decide whether to copy the rings.
#pragma once

#include "daemon/process/process.h"
#include "daemon/rings/ring_set.h"

namespace itrace {

// Hashes of the words on the stack that point into code, by their places in their files. Stale
// words count too, so one bug may have many, and it is the analyst that tells which are the same.
struct Fingerprint {
  std::uint64_t whole = 0;
  std::uint64_t innermost = 0;
};

struct Death {
  const Process* process = nullptr;  // May be null.
  const Subject& subject;
  std::uint64_t time_ns = 0;
  int signal = 0;
  std::uint64_t registers_abi = 0;
  Bytes registers;
  Bytes stack;
};

// The calls of Python and Go come from `rings`. Loop thread only.
Fingerprint fingerprint_of(const Death& death, RingSet& rings);

}  // namespace itrace
