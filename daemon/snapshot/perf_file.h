// The perf.data container, as perf 6.1 and later read it.
#pragma once

#include <string>
#include <vector>

#include "daemon/snapshot/history.h"

namespace itrace {

struct PerfFile {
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
  std::vector<CpuTrace> traces;
  std::vector<BuildId> build_ids;
  v1::Host host;

  std::uint64_t size() const;
  Result<> write(int fd) const;
};

}  // namespace itrace
