#include "daemon/rings/gate.h"

#include "lib/perf/ring.h"

namespace itrace {
namespace {

using Gaps = state::TraceGaps;

// A switch has two.
constexpr int kRecentRecords = 32;

std::optional<SwitchRecord> as_switch(Bytes record) {
  if (header_of(record).type != PERF_RECORD_SWITCH_CPU_WIDE) return std::nullopt;
  return switch_in(record);
}

}  // namespace

Gate::Gate(const Group& group, Gaps gaps, bool wanted)
    : cpu_(group.cpu()), group_(&group), wanted_(wanted), gaps_(std::move(gaps)) {}

void Gate::close() {
  const std::lock_guard lock{mutex_};
  group_ = nullptr;
}

Hold Gate::hold() {
  const std::lock_guard lock{mutex_};
  ++holds_so_far_;
  if (holds_++ == 0 && group_ != nullptr) {
    read_stops();
    group_->switch_events(false);
    note_gap();
  }
  return {this, [self = shared_from_this()](Gate* /*gate*/) { self->release(); }};
}

void Gate::release() {
  const std::lock_guard lock{mutex_};
  if (--holds_ != 0 || group_ == nullptr) return;
  note_gap();
  if (wanted_) group_->switch_events(true);
}

void Gate::set_wanted(bool wanted) {
  const std::lock_guard lock{mutex_};
  wanted_ = wanted;
  const bool runs = wanted && holds_ == 0;
  if (!runs) group_->switch_events(false);
  note_gap();
  if (runs) group_->switch_events(true);
}

void Gate::set_frozen(bool frozen) {
  const std::lock_guard lock{mutex_};
  frozen_ = frozen;
  note_gap();
}

std::uint64_t Gate::now() const { return group_->main().time_conversion().to_ns(read_tsc()); }

void Gate::read_stops() {
  const PerfEvent& trace = group_->main();
  std::string records;
  trace.set_tail(trace.peek(records));
  for_each_record(bytes_of(records), [&](Bytes record) {
    if (header_of(record).type != PERF_RECORD_AUX) return;
    last_stop_ = {origin_of(record), (body_of<AuxBody>(record).flags & PERF_AUX_FLAG_PARTIAL) != 0};
  });
  // A ring that had filled has lost the latest stop.
  if (records.size() + 256 > trace.data().size()) last_stop_ = {};
}

void Gate::note_gap() {
  const Gaps::Cause cause = !wanted_      ? Gaps::PAUSED
                            : frozen_     ? Gaps::FROZEN
                            : holds_ != 0 ? Gaps::HELD
                                          : Gaps::NONE;
  auto& gaps = *gaps_.mutable_gaps();
  Gaps::Gap* last = gaps.empty() ? nullptr : &*gaps.rbegin();
  Origin start;
  if (last != nullptr && last->end_ns() == 0) {
    // The kernel freezes a group before anybody can hold it on that account.
    if (cause == Gaps::FROZEN && last->cause() == Gaps::HELD) last->set_cause(cause);
    if (cause == last->cause()) return;
    last->set_end_ns(now());
    start = {last->pid(), last->tid(), last->end_ns()};
  } else if (cause != Gaps::NONE) {
    read_stops();
    start = last_stop_.origin;
    if (start.time == 0) start.time = now();
    // It has not run since, and so had been frozen unnoticed.
    if (last != nullptr && start.time < last->end_ns()) {
      last->set_cause(cause);
      return last->set_end_ns(0);
    }
  }
  if (cause == Gaps::NONE) return;
  if (gaps.size() >= kMaxGaps) {
    gaps_.set_forgotten_ns(gaps[0].end_ns());
    gaps.DeleteSubrange(0, 1);
  }
  Gaps::Gap& gap = *gaps.Add();
  gap.set_start_ns(start.time);
  gap.set_cause(cause);
  gap.set_pid(start.pid);
  gap.set_tid(start.tid);
}

Gate::Use Gate::use(std::int32_t id) const {
  const bool known = knows_who_runs();
  const std::lock_guard lock{mutex_};
  if (group_ == nullptr) return Use::kIdle;
  const PerfEvent& switches = group_->records();
  std::optional<Use> use;
  int left = kRecentRecords;
  search_backward(switches.data(), switches.head(), switches.spec().attr,
                  [&](Bytes record, std::size_t /*distance*/) {
                    const auto change = as_switch(record);
                    if (!change) return --left > 0;
                    if (!use) use = known && change->to.tid == 0 ? Use::kIdle : Use::kBusy;
                    for (const ThreadBody thread : {change->from, change->to}) {
                      if (id > 0 && (thread.pid == id || thread.tid == id)) use = Use::kSubject;
                    }
                    return --left > 0 && use != Use::kSubject;
                  });
  return use.value_or(Use::kBusy);
}

bool Gate::knows_who_runs() const {
  const std::lock_guard lock{mutex_};
  if (group_ == nullptr) return false;
  const PerfEvent& switches = group_->records();
  std::uint64_t newest = 0;
  search_backward(switches.data(), switches.head(), switches.spec().attr,
                  [&](Bytes record, std::size_t /*distance*/) {
                    if (const auto change = as_switch(record)) newest = change->time_ns;
                    return newest == 0;
                  });
  return newest > (gaps_.gaps().empty() ? 0 : gaps_.gaps().rbegin()->end_ns());
}

std::optional<std::uint64_t> Gate::holds_so_far() const {
  const std::lock_guard lock{mutex_};
  return holds_ == 0 ? std::optional{holds_so_far_} : std::nullopt;
}

Gate::Stop Gate::last_stop() {
  const std::lock_guard lock{mutex_};
  if (group_ != nullptr) read_stops();
  return last_stop_;
}

Gaps Gate::gaps() const {
  const std::lock_guard lock{mutex_};
  return gaps_;
}

std::uint64_t Gate::length_of_stop(std::uint64_t start_ns) const {
  const std::lock_guard lock{mutex_};
  std::uint64_t end = start_ns;
  for (const Gaps::Gap& gap : gaps_.gaps()) {
    if (gap.start_ns() > end || gap.cause() == Gaps::PAUSED || group_ == nullptr) continue;
    end = std::max(end, gap.end_ns() != 0 ? gap.end_ns() : now());
  }
  return end - start_ns;
}

}  // namespace itrace
