#include "daemon/sources/scheduler/batches.h"

#include <algorithm>

#include "daemon/rings/turns.h"

namespace itrace {
namespace {

// Within it, the anchor whose two readings were closest together stands for all.
constexpr std::uint64_t kAnchorSpacingNs = 20'000'000;
// How far apart BPF's and perf's times of one switch can be.
constexpr std::uint64_t kSameSwitchNs = 500'000;

// Oldest first, each once and as whole as it got.
std::vector<TurnBatch> batches_in(const CopiedRing& ring, Bytes records) {
  const perf_event_attr attr = attr_from(ring.attr());
  std::vector<TurnBatch> batches;
  for_each_record(records, [&](Bytes record) {
    const TurnBatch batch{attr, record};
    if (batch.turns().empty()) return;
    if (batches.empty() || batch->start_ns > batches.back()->start_ns) {
      batches.push_back(batch);
    } else if (batch->start_ns == batches.back()->start_ns && batches.back()->closed == 0) {
      batches.back() = batch;
    }
  });
  return batches;
}

// A trace is given to threads by the microsecond, so where perf has its own record of a switch,
// that one counts.
class SwitchWriter {
 public:
  SwitchWriter(const HistoryBuilder& builder, std::uint32_t cpu, std::uint64_t since_ns,
               std::string& out)
      : cpu_(cpu), out_(out) {
    if (!builder.input.trace) return;
    for (const CopiedRing& ring : builder.input.trace->index().rings()) {
      if (ring.cpu() != cpu || GroupKind{ring.kind()} != GroupKind::kPt) continue;
      for_each_record(builder.input.trace->bytes(ring.records()), [&](Bytes record) {
        if (origin_of(record).time >= since_ns) perfs_.push_back(switch_in(record));
      });
    }
  }

  void add(const turn& change, std::uint64_t time_ns) {
    if (perf_has(change, time_ns)) return;
    pass(time_ns);
    const ThreadBody from{change.from_pid, change.from_tid};
    const ThreadBody to{change.to_pid, change.to_tid};
    const bool runnable = change.why == kStateRunnable || change.why == kStateThrottled;
    append_record(
        out_, PERF_RECORD_SWITCH_CPU_WIDE,
        PERF_RECORD_MISC_SWITCH_OUT | (runnable ? PERF_RECORD_MISC_SWITCH_OUT_PREEMPT : 0),
        object_bytes(to), std::nullopt, {from.pid, from.tid, time_ns, cpu_});
    append_record(out_, PERF_RECORD_SWITCH_CPU_WIDE, 0, object_bytes(from), std::nullopt,
                  {to.pid, to.tid, time_ns, cpu_});
  }

  void pass(std::uint64_t until_ns) {
    for (; written_ < perfs_.size() && perfs_[written_].time_ns < until_ns; ++written_)
      out_ += text_of(perfs_[written_].record);
  }

 private:
  // Each of perf's stands for one of ours at most.
  bool perf_has(const turn& change, std::uint64_t time_ns) {
    while (matched_ < perfs_.size() && perfs_[matched_].time_ns + kSameSwitchNs < time_ns)
      ++matched_;
    for (std::size_t at = matched_;
         at < perfs_.size() && perfs_[at].time_ns < time_ns + kSameSwitchNs; ++at) {
      if (!perfs_[at].out || perfs_[at].to.tid != change.to_tid) continue;
      matched_ = at + 1;
      return true;
    }
    return false;
  }

  std::uint32_t cpu_;
  std::string& out_;
  std::vector<SwitchRecord> perfs_;
  std::size_t matched_ = 0;
  std::size_t written_ = 0;
};

void add_details(const turn& each, std::uint64_t time_ns, HistoryBuilder& builder) {
  const bool plain =
      each.is_waking == 0 && (each.why == kStateAsleep || each.why == kStateRunnable);
  if (plain || !builder.wants(
                   {time_ns, {each.from_pid, each.from_tid}, {each.to_pid, each.to_tid}, true, {}}))
    return;
  const bool wakes = each.is_waking != 0;
  if (each.is_waking != 1) {
    v1::Details::Departures& departures = *builder.history.details.mutable_departures();
    departures.add_time_ns(time_ns);
    departures.add_tid(wakes ? each.to_tid : each.from_tid);
    departures.add_state(wakes ? v1::Details::THROTTLED
                               : static_cast<v1::Details::State>(each.why));
  }
  if (!wakes) return;
  v1::Details::Wakings& wakings = *builder.history.details.mutable_wakings();
  wakings.add_time_ns(time_ns);
  wakings.add_tid(each.to_tid);
  wakings.add_cause(static_cast<v1::Details::Cause>(each.why));
  wakings.add_waker_pid(each.from_pid);
  wakings.add_waker_tid(each.from_tid);
  wakings.add_place(each.place);
}

}  // namespace

void add_anchor(const Anchor& next, std::vector<Anchor>& anchors) {
  constexpr std::int64_t kSteepestSlew = 1000;  // One part in so many, which is twice NTP's limit.
  const auto lies_above = [&](const Anchor& other) {
    const Anchor& last = anchors.back();
    return last.offset - other.offset >
           std::abs(static_cast<std::int64_t>(last.bpf_ns - other.bpf_ns)) / kSteepestSlew;
  };
  while (anchors.size() > 1 && lies_above(next) && lies_above(anchors[anchors.size() - 2]))
    anchors.pop_back();
  anchors.push_back(next);
}

Batches::Batches(HistoryBuilder& builder, const std::vector<const CopiedRing*>& rings)
    : builder_(builder) {
  std::map<std::uint64_t, Anchor> best;
  for (const CopiedRing* ring : rings) {
    const perf_event_attr attr = attr_from(ring->attr());
    if (!is_bpf_output(attr)) continue;
    builder.history.details.mutable_wakings();
    for_each_record(builder.input.rest->bytes(ring->records()), [&](Bytes record) {
      const std::uint64_t written = TurnBatch { attr, record } -> written_ns;
      const Anchor anchor{written, static_cast<std::int64_t>(origin_of(record).time - written)};
      Anchor& kept = best.try_emplace(written / kAnchorSpacingNs, anchor).first->second;
      if (anchor.offset < kept.offset) kept = anchor;
    });
  }
  for (const auto& [slot, anchor] : best) add_anchor(anchor, anchors_);
}

std::uint64_t Batches::to_perf(std::uint64_t bpf_ns) const {
  const auto next =
      std::partition_point(anchors_.begin(), anchors_.end() - 1,
                           [&](const Anchor& anchor) { return anchor.bpf_ns < bpf_ns; });
  std::int64_t offset = next->offset;
  if (next != anchors_.begin() && next->bpf_ns > bpf_ns) {
    const Anchor& last = *std::prev(next);
    const double share = static_cast<double>(next->bpf_ns - bpf_ns) /
                         static_cast<double>(next->bpf_ns - last.bpf_ns);
    offset += static_cast<std::int64_t>(share * static_cast<double>(last.offset - next->offset));
  }
  return bpf_ns + static_cast<std::uint64_t>(offset);
}

Bytes Batches::unpack(const CopiedRing& ring, std::uint64_t since_ns,
                      v1::Coverage& coverage) const {
  const Bytes records = builder_.input.rest->bytes(ring.records());
  std::string& out = builder_.history.made.emplace_back();
  if (records.empty()) return {};
  out.reserve(3 * records.size());
  SwitchWriter switches{builder_, ring.cpu(), since_ns, out};
  std::uint64_t latest = 0;
  for (const TurnBatch& batch : batches_in(ring, records)) {
    for (const turn& each : batch.turns()) {
      latest = std::max(latest + 1, to_perf(batch->start_ns + each.after_ns));
      if (latest < since_ns) continue;
      if (each.is_waking == 0) switches.add(each, latest);
      add_details(each, latest, builder_);
    }
  }
  switches.pass(UINT64_MAX);
  std::uint64_t written = 0;
  for_each_record(records, [&](Bytes record) { written = origin_of(record).time; });
  coverage.set_end_ns(std::max(coverage.start_ns(), std::min(coverage.end_ns(), written)));
  return bytes_of(out);
}

}  // namespace itrace
