// The Intel PT in a perf.data file: its setup, and its buffers put back together.
#pragma once

#include <map>
#include <set>
#include <vector>

#include "lib/perf/file_reader.h"
#include "lib/recording/readers/builder.h"

namespace itrace::decode {

class PerfTraceReader {
 public:
  // Takes the AUXTRACE_INFO, TIME_CONV and AUXTRACE records in file order, and ignores others.
  void add(const PerfRecord& record);
  // The trace of that CPU, or else thread, had to stop at `offset` because its buffer was full.
  void truncated(std::int32_t cpu, std::int32_t tid, std::uint64_t offset);

  void finish(const PerfFile& file, RecordingBuilder& builder);

 private:
  struct Buffer {
    Bytes bytes;
    std::uint64_t offset = 0;
    std::uint64_t reference = 0;
  };
  using Queue = std::pair<std::int32_t, std::int32_t>;  // A CPU or a tid; the other is -1.

  std::uint64_t info(std::size_t word) const;
  TraceSetup setup(const PerfFile& file) const;
  TraceStream join(const Queue& queue, const std::vector<Buffer>& buffers) const;

  Bytes info_;
  Bytes time_conversion_;
  std::map<Queue, std::vector<Buffer>> queues_;
  std::set<std::pair<Queue, std::uint64_t>> truncations_;
};

}  // namespace itrace::decode
