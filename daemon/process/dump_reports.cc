#include "daemon/process/dump_reports.h"

#include <algorithm>

#include "daemon/bpf/dump_report.h"

namespace itrace {

DumpReports DumpReports::peek(const std::vector<Group*>& groups) {
  // More than a report and the LOST record that may come with it.
  constexpr std::size_t kMargin = 256;
  DumpReports found;
  for (const Group* group : groups) {
    const PerfEvent& event = group->main();
    if (event.head() == event.tail()) continue;
    std::string records;
    found.tails.emplace_back(&event, event.peek(records));
    std::uint64_t newest = 0;
    for_each_record(bytes_of(records), [&](Bytes record) {
      if (header_of(record).type != PERF_RECORD_SAMPLE) return;
      const Origin origin = origin_of(record);
      const auto parts = parse_sample(event.spec().attr, record);
      newest = origin.time;
      if (!parts || origin.pid <= 0) return;
      const auto report = load<dump_report>(parts->raw, 0);
      state::Identity& identity = found.reports.emplace_back();
      identity.set_pid(origin.pid);
      identity.set_time_ns(origin.time);
      identity.set_reported_dumpable(report.dumpable);
      identity.set_uid(report.uid);
    });
    if (records.size() + kMargin > event.data().size()) {
      found.refused_since_ns = std::min(newest, found.refused_since_ns.value_or(UINT64_MAX));
    }
  }
  std::stable_sort(found.reports.begin(), found.reports.end(),
                   [](const auto& a, const auto& b) { return a.time_ns() < b.time_ns(); });
  return found;
}

}  // namespace itrace
