// The perf.data container, as perf 6.1 and later read it.
#pragma once

#include <string>
#include <vector>

#include "lib/base/error.h"
#include "lib/perf/record.h"

namespace itrace {

struct PerfFileWriter {
  struct Trace {
    std::uint32_t cpu = 0;
    std::uint64_t tsc = 0;      // From after its stop.
    std::vector<Bytes> pieces;  // To be joined. The first starts with a PSB.
  };
  struct Host {
    std::string name;
    std::string kernel_release;
    std::string architecture;
    std::string cpuid;
    std::uint32_t cpu_count = 0;
  };
  struct Event {
    std::string name;
    perf_event_attr attr;
    std::vector<std::uint64_t> ids;
  };
  struct BuildId {
    std::string path;
    std::string id;
    bool kernel = false;
  };

  std::vector<Event> events;
  std::vector<std::uint64_t> pt_info;  // Empty without PT.
  std::vector<TimedRecord> records;    // In time order.
  std::uint64_t switch_event_id = 0;   // Given to every switch record, whichever ring it is from.
  std::vector<Trace> traces;
  std::vector<BuildId> build_ids;
  Host host;

  // Events that have the same attr share an entry.
  void add_event(const std::string& name, const perf_event_attr& attr, std::uint64_t id);

  std::uint64_t size() const;
  Result<> write(int fd) const;
};

}  // namespace itrace
