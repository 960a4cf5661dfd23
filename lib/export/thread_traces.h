// Encodes each thread's instructions as an Intel PT trace of its own.
//
// The recorded packets will not do for LLDB: it gives all that lies between two PSBs to one thread,
// and cannot be told how to read MTC packets. They also hold other processes' branches.
#pragma once

#include <string>
#include <vector>

#include "lib/export/export.h"

namespace itrace::decode {

struct ThreadTrace {
  const Thread* thread = nullptr;
  std::string file;  // In the folder.
  Time start = 0;
  Time end = 0;
};

// The traces' TSC counts nanoseconds from this time.
Time trace_origin(const Recording& recording);

// Writes a file into the bundle for each tid that ran any instruction.
Result<std::vector<ThreadTrace>> write_thread_traces(const ExportJob& job,
                                                     const OpenBundleFile& open);

}  // namespace itrace::decode
