#include "daemon/sources/pt/selection.h"

#include <algorithm>
#include <array>
#include <unordered_set>
#include "daemon/rings/losses.h"
#include "daemon/sources/pt/psb.h"
#include "lib/perf/format.h"

namespace itrace {
namespace {

using Ring = CopiedRing;
using Switch = SwitchRecord;
using Verdict = Selector::Verdict;

// PT's packet for "some trace is missing here". It stands in for what is cut out, and decoders
// pick up again at the PSB that follows.
constexpr std::array<std::uint8_t, 2> kOverflowPacket{0x02, 0xf3};

// A stretch of time for which one thread had the CPU.
struct Run {
  std::uint64_t start_ns;
  std::uint64_t end_ns;
  ThreadBody thread;
};

struct CpuRings {
  const Ring* pt;
  const Ring* scheduler;  // May be null.
};

class TraceSelector {
 public:
  explicit TraceSelector(HistoryBuilder& builder)
      : builder_(builder),
        input_(builder.input),
        selector_(builder.selector),
        history_(builder.history) {
    for (const TimedRecord& record : history_.file.records) {
      if (header_of(record.bytes).type == PERF_RECORD_SWITCH_CPU_WIDE)
        kept_.insert(record.bytes.data());
    }
  }

  void add(const CpuRings& rings) {
    const std::vector<Switch> switches = merged_switches(rings);
    const auto [start, end] = add_trace(rings, switches);
    for (const Switch& next : switches) {
      // The trace needs every switch in its span, and the one before, which says who runs when it
      // begins.
      const std::uint64_t until = &next != &switches.back() ? (&next + 1)->time_ns : UINT64_MAX;
      const bool explains_trace = start <= end && until >= start && next.time_ns <= end;
      const bool mends_schedule = bridges_.contains(next.record.data()) && builder_.wants(next);
      if (kept_.contains(next.record.data()) || (!explains_trace && !mends_schedule)) continue;
      builder_.keep({next.time_ns, next.record}, nullptr);
      const Origin origin = origin_of(next.record);
      builder_.note_activity({origin.pid, origin.tid}, next.time_ns, next.time_ns, false);
    }
  }

 private:
  // The scheduler's records and, from before those begin, the ones that PT's leader kept. The two
  // events stamp the same switch with different times, so they must not overlap.
  std::vector<Switch> merged_switches(const CpuRings& rings) {
    std::vector<Switch> switches;
    const Bytes scheduled =
        rings.scheduler != nullptr ? input_.rest->bytes(rings.scheduler->records()) : Bytes{};
    const std::uint64_t until =
        rings.scheduler != nullptr ? complete_since(*rings.scheduler, scheduled) : UINT64_MAX;
    for_each_record(input_.trace->bytes(rings.pt->records()), [&](Bytes record) {
      if (origin_of(record).time < until) add_switch(switches, switch_in(record), rings.pt->cpu());
    });
    for_each_record(scheduled, [&](Bytes record) {
      add_switch(switches, switch_in(record), rings.scheduler->cpu());
    });
    if (!switches.empty() && switches.back().time_ns < rings.pt->end_ns()) {
      bridge_gap(switches, {rings.pt->last_pid(), rings.pt->last_tid()}, rings.pt->end_ns(),
                 rings.pt->cpu());
    }
    return switches;
  }

  void add_switch(std::vector<Switch>& switches, const Switch& next, std::uint32_t cpu) {
    if (next.out && !switches.empty()) bridge_gap(switches, next.from, next.time_ns, cpu);
    switches.push_back(next);
  }

  // A CPU may come out of a pause or a freeze running another thread than it went in with. Without
  // a record of that, the trace that follows would be given to the wrong one.
  void bridge_gap(std::vector<Switch>& switches, ThreadBody running, std::uint64_t seen_ns,
                  std::uint32_t cpu) {
    const Switch before = switches.back();
    if (running.tid < 0 || running.tid == before.to.tid) return;
    std::uint64_t resumed = 0;
    for (const v1::Loss& loss : input_.losses) {
      if (concerns(loss, "pt", cpu) && loss.reason() != LossReason::kSnapshot &&
          loss.end_ns() > before.time_ns && loss.end_ns() < seen_ns) {
        resumed = std::max(resumed, loss.end_ns());
      }
    }
    if (resumed == 0) return;
    const auto add = [&](std::uint16_t misc, ThreadBody own, ThreadBody other) {
      std::string& record = history_.made.emplace_back();
      append_record(record, PERF_RECORD_SWITCH_CPU_WIDE, misc, object_bytes(other), std::nullopt,
                    {own.pid, own.tid, resumed, cpu, 0, 0});
      switches.push_back(switch_in(bytes_of(record)));
      bridges_.insert(switches.back().record.data());
    };
    add(PERF_RECORD_MISC_SWITCH_OUT, before.to, running);
    add(0, running, before.to);
  }

  static std::vector<Run> runs_of(const Ring& pt, const std::vector<Switch>& switches) {
    std::vector<Run> runs{
        {0, UINT64_MAX,
         switches.empty() ? ThreadBody{pt.last_pid(), pt.last_tid()} : switches.front().from}};
    for (const Switch& next : switches) {
      if (next.time_ns > pt.end_ns()) break;
      if (next.to.tid == runs.back().thread.tid) continue;
      runs.back().end_ns = next.time_ns;
      runs.push_back({next.time_ns, UINT64_MAX, next.to});
    }
    runs.back().end_ns = std::max(runs.back().start_ns, pt.end_ns());
    return runs;
  }

  // The trace from one PSB to the next: the unit in which it can be kept or cut.
  struct Piece {
    SyncPoint start;
    SyncPoint end;
    std::span<const Run> runs;
    bool wanted = false;
    bool excluded = false;
    std::uint64_t unknown_since_ns = 0;  // Set if code ran before the oldest switch record.
  };

  std::vector<Piece> pieces_of(const CpuRings& rings, Bytes trace, const std::vector<Run>& runs) {
    const Ring& pt = *rings.pt;
    // Trace from before the oldest switch cannot be given to a thread.
    std::uint64_t known =
        pt.records_wrapped() ? complete_since(pt, input_.trace->bytes(pt.records())) : 0;
    if (rings.scheduler != nullptr) {
      known = std::min(
          known, complete_since(*rings.scheduler, input_.rest->bytes(rings.scheduler->records())));
    }
    const auto& info = input_.trace->index().pt_info();
    std::vector<SyncPoint> points = find_sync_points(
        trace, time_conversion_of({info.data(), static_cast<std::size_t>(info.size())}), pt.tsc());
    points.push_back({trace.size(), pt.end_ns()});
    std::vector<Piece> pieces;
    auto first = runs.begin();
    for (std::size_t i = 0; i + 1 < points.size(); ++i) {
      Piece piece{points[i], points[i + 1], {}};
      piece.end.time_ns = std::max(piece.end.time_ns, piece.start.time_ns);
      if (piece.end.time_ns < std::max(known, builder_.cutoff())) continue;
      if (piece.start.time_ns < known) {
        // On a quiet CPU the latest PSB can be far older than the latest trace. Losing that is
        // worse than a start whose threads are unknown.
        if (piece.start.quiet_until_ns < known) {
          if (i + 3 < points.size()) continue;
          piece.unknown_since_ns = piece.start.quiet_until_ns;
          piece.excluded = selector_.at(-1, -1, known) == Verdict::kExcluded;
        }
        piece.start.time_ns = known;
      }
      while (std::next(first) != runs.end() && first->end_ns < piece.start.time_ns) ++first;
      piece.runs = {first, std::find_if(std::next(first), runs.end(), [&](const Run& run) {
                      return run.start_ns > piece.end.time_ns;
                    })};
      for (const Run& run : piece.runs) {
        const Verdict verdict = selector_.during(run.thread.pid, run.thread.tid,
                                                 std::max(run.start_ns, piece.start.time_ns),
                                                 std::min(run.end_ns, piece.end.time_ns));
        piece.wanted |= verdict == Verdict::kKeep && run.end_ns >= builder_.cutoff();
        piece.excluded |= verdict == Verdict::kExcluded;
      }
      pieces.push_back(piece);
    }
    return pieces;
  }

  // Returns the span of time that the kept trace has, which is empty if there is none.
  std::pair<std::uint64_t, std::uint64_t> add_trace(const CpuRings& rings,
                                                    const std::vector<Switch>& switches) {
    const Ring& pt = *rings.pt;
    const Bytes bytes = input_.trace->bytes(pt.trace());
    const std::vector<Run> runs = runs_of(pt, switches);
    std::vector<Piece> pieces = pieces_of(rings, bytes, runs);
    const auto wanted = [](const Piece& piece) { return piece.wanted; };
    pieces.erase(std::find_if(pieces.rbegin(), pieces.rend(), wanted).base(), pieces.end());
    pieces.erase(pieces.begin(), std::find_if(pieces.begin(), pieces.end(), wanted));

    v1::Coverage& coverage = builder_.add_coverage(pt, pt.trace_wrapped());
    PerfFileWriter::Trace trace{pt.cpu(), pt.tsc(), {}};
    ThreadBody first_thread{};  // Who ran when the trace begins.
    bool cut = false;
    for (const Piece& piece : pieces) {
      if (piece.excluded) {
        if (!std::exchange(cut, true)) {
          history_.losses.push_back(make_loss(
              {"pt", pt.cpu(), LossReason::kPrivacy, "a process that [privacy] excludes ran then"},
              piece.start.time_ns, 0));
        }
        history_.losses.back().set_end_ns(piece.end.time_ns);
        continue;
      }
      if (trace.pieces.empty()) {
        first_thread = piece.runs.front().thread;
        coverage.set_start_ns(piece.start.time_ns);
        if (piece.unknown_since_ns != 0) {
          first_thread = {-1, -1};
          history_.losses.push_back(make_loss(
              {"pt", pt.cpu(), LossReason::kLostRecords,
               "the switch records of this trace were overwritten, so its threads are unknown"},
              piece.unknown_since_ns, piece.start.time_ns));
        }
      } else if (cut) {
        trace.pieces.emplace_back(kOverflowPacket);
      }
      cut = false;
      trace.pieces.push_back(
          bytes.subspan(piece.start.offset, piece.end.offset - piece.start.offset));
      coverage.set_end_ns(piece.end.time_ns);
      coverage.set_bytes(coverage.bytes() + trace.pieces.back().size());
      for (const Run& run : piece.runs) {
        builder_.note_activity(run.thread, std::max(run.start_ns, piece.start.time_ns),
                               std::min(run.end_ns, piece.end.time_ns), true);
      }
    }
    if (pt.partial()) {
      history_.losses.push_back(
          make_loss({"pt", pt.cpu(), LossReason::kPartial,
                     "this CPU traces nothing while it hosts virtual machines"},
                    pt.opened_ns(), pt.end_ns()));
    }
    if (trace.pieces.empty()) return {1, 0};
    add_to_file(pt, std::move(trace), first_thread);
    builder_.note_start(pt.trace_wrapped() ? coverage.start_ns()
                                           : std::max(builder_.cutoff(), pt.opened_ns()));
    return {coverage.start_ns(), coverage.end_ns()};
  }

  void add_to_file(const Ring& pt, PerfFileWriter::Trace trace, ThreadBody first_thread) {
    PerfFileWriter& file = history_.file;
    perf_event_attr attr = attr_from(pt.attr());
    attr.sample_type |= PERF_SAMPLE_PERIOD;  // perf refuses a field that any one event lacks.
    file.add_event("intel_pt//u", attr, pt.event_id());
    file.pt_info.assign(input_.trace->index().pt_info().begin(),
                        input_.trace->index().pt_info().end());
    file.traces.push_back(std::move(trace));
    // Without this, perf decodes nothing on a CPU until its first switch.
    append_record(history_.opening, PERF_RECORD_ITRACE_START, 0, object_bytes(first_thread),
                  std::nullopt,
                  {first_thread.pid, first_thread.tid, 0, pt.cpu(), 0, pt.event_id()});
  }

  HistoryBuilder& builder_;
  const SnapshotInput& input_;
  Selector& selector_;
  History& history_;
  // Switch records: those that the scheduler has selected, and those that were made here.
  std::unordered_set<const std::uint8_t*> kept_;
  std::unordered_set<const std::uint8_t*> bridges_;
};

}  // namespace

void select_traces(HistoryBuilder& builder) {
  if (!builder.input.trace || builder.input.trace->index().pt_info().empty()) return;
  std::map<std::uint32_t, const Ring*> schedulers;
  for (const Ring* ring : builder.rings(*builder.input.rest, GroupKind::kScheduler))
    schedulers[ring->cpu()] = ring;
  TraceSelector selector{builder};
  for (const Ring* pt : builder.rings(*builder.input.trace, GroupKind::kPt)) {
    if (pt->has_trace()) selector.add({pt, schedulers[pt->cpu()]});
  }
}

}  // namespace itrace
