#include "daemon/process/dump_reports.h"

#include <algorithm>

#include "daemon/bpf/reports.h"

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
      state::Identity& identity = found.reports.emplace_back();
      identity.set_pid(origin.pid);
      identity.set_time_ns(origin.time);
      if (parts->raw.size() >= sizeof(undumped_report)) {
        const auto range = load<undumped_report>(parts->raw, 0);
        state::Identity::Undumped& undumped = *identity.add_undumped();
        undumped.set_start(range.start);
        undumped.set_end(range.end);
        // The watch has another clock, and its look comes a moment before the copy.
        undumped.set_until_ns(origin.time + 2 * kUndumpedRepeatNs);
        return;
      }
      const auto report = load<dump_report>(parts->raw, 0);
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

std::vector<state::Identity> DumpReports::users_of_heirs(const ProcessSet& processes) const {
  std::map<const Process*, const state::Identity*> changed;
  std::uint64_t earliest = UINT64_MAX;
  for (const state::Identity& report : reports) {
    const Process* process = processes.at(report.pid(), report.time_ns());
    if (process == nullptr || !report.has_uid() || process->uid == report.uid()) continue;
    changed[process] = &report;
    earliest = std::min(earliest, report.time_ns());
  }
  if (changed.empty()) return {};
  std::multimap<std::uint64_t, const Process*> later;
  for (const auto& [pid, programs] : processes.by_pid) {
    for (const Process& process : programs) {
      if (process.start_ns > earliest) later.emplace(process.start_ns, &process);
    }
  }
  std::vector<state::Identity> users;
  for (const auto& [start_ns, heir] : later) {
    const auto from =
        changed.find(processes.at(heir->by_exec ? heir->pid : heir->parent_pid, start_ns - 1));
    if (from == changed.end() || from->second->time_ns() > start_ns ||
        !changed.emplace(heir, from->second).second) {
      continue;
    }
    state::Identity& user = users.emplace_back();
    user.set_pid(heir->pid);
    user.set_time_ns(start_ns);
    user.set_uid(from->second->uid());
  }
  return users;
}

}  // namespace itrace
