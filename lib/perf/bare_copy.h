// A copy of a snapshot's perf.data that says who ran when, and which code was mapped.
#pragma once

#include "lib/perf/file_writer.h"

namespace itrace {

// Samples keep their thread, CPU, time and period, and nothing else. The trace, the kernel's
// mappings and those of data are left out. Returns the copy's size.
Result<std::uint64_t> write_bare_copy(Bytes file, const PerfFileWriter::Host& host, int fd);

}  // namespace itrace
