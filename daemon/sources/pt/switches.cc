#include "daemon/sources/pt/switches.h"

#include <algorithm>

namespace itrace {

TraceSwitches::TraceSwitches(HistoryBuilder& builder, const CopiedRing& pt)
    : builder_(builder), pt_(pt) {
  const Bytes own = builder.input.trace->bytes(pt.records());
  const auto schedule = builder.schedules.find(pt.cpu());
  const bool scheduled = schedule != builder.schedules.end();
  const std::uint64_t until = scheduled ? schedule->second.complete_since_ns : UINT64_MAX;
  known_since_ = std::min(until, std::max(pt.records_wrapped() ? complete_since(pt, own) : 0,
                                          pt.gaps().forgotten_ns()));

  // The two events stamp the same switch with different times, so they must not overlap.
  for_each_record(own, [&](Bytes record) {
    if (origin_of(record).time < until) add(switch_in(record));
  });
  if (scheduled)
    for_each_record(schedule->second.records, [&](Bytes record) { add(switch_in(record)); });
  pass_gaps(pt.end_ns());
  if (seen_ns_ < pt.end_ns()) see({pt.last_pid(), pt.last_tid()}, pt.end_ns());
}

void TraceSwitches::add(const SwitchRecord& next) {
  pass_gaps(next.time_ns);
  if (next.out) see(next.from, next.time_ns);
  switches_.push_back(next);
  running_ = next.to;
  seen_ns_ = next.time_ns;
}

void TraceSwitches::pass_gaps(std::uint64_t until_ns) {
  const auto& gaps = pt_.gaps().gaps();
  for (; next_gap_ < gaps.size() && gaps[next_gap_].start_ns() < until_ns; ++next_gap_) {
    const state::TraceGaps::Gap& gap = gaps[next_gap_];
    if (gap.start_ns() >= known_since_) see({gap.pid(), gap.tid()}, gap.start_ns());
  }
}

// A CPU may come out of a gap running another thread than it went in with. Without a record of
// that, the trace that follows would be given to the wrong one.
void TraceSwitches::see(ThreadBody running, std::uint64_t time_ns) {
  if (running.tid < 0) return;
  const std::uint64_t resumed =
      running_ && running_->tid != running.tid ? resumed_before(time_ns) : 0;
  const auto make = [&](std::uint16_t misc, ThreadBody own, ThreadBody other) {
    std::string& record = builder_.history.made.emplace_back();
    append_record(record, PERF_RECORD_SWITCH_CPU_WIDE, misc, object_bytes(other), std::nullopt,
                  {own.pid, own.tid, resumed, pt_.cpu(), 0, 0});
    switches_.push_back(switch_in(bytes_of(record)));
    made_.insert(switches_.back().record.data());
  };
  if (running_ && resumed != 0) {
    make(PERF_RECORD_MISC_SWITCH_OUT, *running_, running);
    make(0, running, *running_);
  }
  running_ = running;
  seen_ns_ = time_ns;
}

// The end of the latest gap since a thread was last seen, or zero.
std::uint64_t TraceSwitches::resumed_before(std::uint64_t time_ns) const {
  std::uint64_t resumed = 0;
  const auto consider = [&](std::uint64_t end_ns) {
    if (end_ns > seen_ns_ && end_ns < time_ns) resumed = std::max(resumed, end_ns);
  };
  for (const state::TraceGaps::Gap& gap : pt_.gaps().gaps()) consider(gap.end_ns());
  if (resumed != 0) return resumed;
  for (const v1::Loss& loss : builder_.input.losses) {
    if (concerns(loss, "pt", pt_.cpu()) && loss.reason() != LossReason::kSnapshot)
      consider(loss.end_ns());
  }
  return resumed;
}

}  // namespace itrace
