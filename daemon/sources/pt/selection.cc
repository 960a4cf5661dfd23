#include "daemon/sources/pt/selection.h"

#include <algorithm>
#include <array>
#include "daemon/rings/losses.h"
#include "daemon/sources/pt/psb.h"
#include "daemon/sources/pt/switches.h"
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

class TraceSelector {
 public:
  explicit TraceSelector(HistoryBuilder& builder)
      : builder_(builder),
        input_(builder.input),
        selector_(builder.selector),
        history_(builder.history),
        asked_ns_(input_.job.header().trigger().time_ns()) {}

  void add(const Ring& pt) {
    const TraceSwitches merged{builder_, pt};
    const std::vector<Switch>& switches = merged.all();
    const auto [start, end] = add_trace(pt, merged);
    add_stops(pt, start, end);
    const auto schedule = builder_.schedules.find(pt.cpu());
    const auto is_kept = [&](const Switch& next) {
      if (schedule == builder_.schedules.end()) return false;
      const Bytes records = schedule->second.records;
      return std::less_equal{}(records.data(), next.record.data()) &&
             std::less{}(next.record.data(), records.data() + records.size()) &&
             next.time_ns >= schedule->second.kept_since_ns && builder_.wants(next);
    };
    for (const Switch& next : switches) {
      // The trace needs every switch in its span, and the one before, which says who runs when it
      // begins.
      const std::uint64_t until = &next != &switches.back() ? (&next + 1)->time_ns : UINT64_MAX;
      const bool explains_trace = start <= end && until >= start && next.time_ns <= end;
      const bool mends_schedule = merged.is_made(next) && builder_.wants(next);
      if ((!explains_trace && !mends_schedule) || is_kept(next)) continue;
      builder_.keep({next.time_ns, next.record}, nullptr);
      const Origin origin = origin_of(next.record);
      builder_.note_activity({origin.pid, origin.tid}, next.time_ns, next.time_ns, false);
    }
  }

 private:
  void add_loss(const Ring& pt, LossReason reason, const char* detail, std::uint64_t start_ns,
                std::uint64_t end_ns, std::uint64_t count = 0) {
    history_.losses.push_back(make_loss({"pt", pt.cpu(), reason, detail}, start_ns, end_ns, count));
  }

  // Freezes and pauses are among the recorder's losses. Holds are known to the gate alone.
  void add_stops(const Ring& pt, std::uint64_t start_ns, std::uint64_t end_ns) {
    if (start_ns < pt.gaps().forgotten_ns() && start_ns <= end_ns) {
      add_loss(pt, LossReason::kSnapshot, "stopped now and then for earlier snapshots", start_ns,
               pt.gaps().forgotten_ns());
    }
    for (const state::TraceGaps::Gap& gap : pt.gaps().gaps()) {
      if (gap.cause() == state::TraceGaps::HELD && gap.end_ns() > start_ns && gap.end_ns() < end_ns)
        add_loss(pt, LossReason::kSnapshot, "stopped for an earlier request or trigger",
                 gap.start_ns(), gap.end_ns());
    }
    const bool explained = std::any_of(
        input_.losses.begin(), input_.losses.end(),
        [&](const v1::Loss& loss) { return concerns(loss, "pt", pt.cpu()) && loss.end_ns() == 0; });
    if (pt.end_ns() < asked_ns_ && !explained) {
      add_loss(pt, LossReason::kSnapshot, "already stopped for an earlier request or trigger",
               pt.end_ns(), asked_ns_);
    }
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
    bool foreign = false;
    std::uint64_t unknown_since_ns = 0;  // Set if code ran before the oldest switch record.
  };

  // A guest of a virtual machine is traced too, with its own TSC. Its pieces are those whose times
  // cannot be the host's. Each piece ends at the next time that is.
  std::vector<Piece> cut_at_psbs(const Ring& pt, Bytes trace) {
    const auto& info = input_.trace->index().pt_info();
    const TimeConversion time =
        time_conversion_of({info.data(), static_cast<std::size_t>(info.size())});
    std::vector<Piece> pieces;
    std::uint64_t latest = pt.opened_ns();
    for (const SyncPoint& point : find_sync_points(trace, time, pt.tsc())) {
      Piece& piece = pieces.emplace_back(Piece{point, {}, {}});
      piece.foreign = point.time_ns < latest || point.time_ns > time.to_ns(pt.tsc());
      if (piece.foreign) piece.start.time_ns = latest;
      latest = piece.start.time_ns;
    }
    SyncPoint next{trace.size(), std::max(latest, pt.end_ns())};
    std::uint64_t foreign = 0;
    std::pair<std::uint64_t, std::uint64_t> span;
    for (auto piece = pieces.rbegin(); piece != pieces.rend(); ++piece) {
      piece->end = next;
      next = {piece->start.offset, piece->foreign ? next.time_ns : piece->start.time_ns};
      if (!piece->foreign || piece->end.time_ns < builder_.cutoff()) continue;
      span = {piece->start.time_ns, std::max(span.second, piece->end.time_ns)};
      ++foreign;
    }
    if (foreign != 0) {
      add_loss(pt, LossReason::kGuest,
               "pieces of the trace have the times of a virtual machine, and are left out",
               span.first, span.second, foreign);
    }
    return pieces;
  }

  std::vector<Piece> pieces_of(const Ring& pt, const std::vector<Run>& runs, std::uint64_t known) {
    const std::vector<Piece> all = cut_at_psbs(pt, input_.trace->bytes(pt.trace()));
    if (pt.trace_wrapped() && !all.empty() && all[0].start.time_ns > asked_ns_) {
      add_loss(pt, LossReason::kLostRecords,
               "the trace was overwritten before it could be stopped; raise pt.buffer_per_cpu",
               asked_ns_, all[0].start.time_ns);
    }
    std::vector<Piece> pieces;
    std::optional<std::uint64_t> dropped_since;
    auto first = runs.begin();
    for (std::size_t i = 0; i < all.size(); ++i) {
      Piece piece = all[i];
      if (piece.end.time_ns < builder_.cutoff()) continue;
      if (piece.foreign) {
        pieces.push_back(piece);
        continue;
      }
      // On a quiet CPU the latest PSB can be far older than the latest trace. Losing that is worse
      // than a start whose threads are unknown.
      if (piece.end.time_ns < known || (piece.start.quiet_until_ns < known && i + 2 < all.size())) {
        dropped_since = dropped_since.value_or(piece.start.time_ns);
        continue;
      }
      if (piece.start.time_ns < known) {
        if (piece.start.quiet_until_ns < known) {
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
    if (dropped_since) {
      add_loss(
          pt, LossReason::kLostRecords,
          "trace from before the oldest switch record belongs to no known thread, and is left out",
          *dropped_since, pieces.empty() ? pt.end_ns() : pieces.front().start.time_ns);
    }
    return pieces;
  }

  // Returns the span of time that the kept trace has, which is empty if there is none.
  std::pair<std::uint64_t, std::uint64_t> add_trace(const Ring& pt, const TraceSwitches& switches) {
    const Bytes bytes = input_.trace->bytes(pt.trace());
    const std::vector<Run> runs = runs_of(pt, switches.all());
    std::vector<Piece> pieces = pieces_of(pt, runs, switches.known_since());
    const auto wanted = [](const Piece& piece) { return piece.wanted; };
    pieces.erase(std::find_if(pieces.rbegin(), pieces.rend(), wanted).base(), pieces.end());
    pieces.erase(pieces.begin(), std::find_if(pieces.begin(), pieces.end(), wanted));

    v1::Coverage& coverage = builder_.add_coverage(pt, pt.trace_wrapped());
    PerfFileWriter::Trace trace{pt.cpu(), pt.tsc(), {}};
    ThreadBody first_thread{};  // Who ran when the trace begins.
    bool cut = false;
    bool excluding = false;
    for (const Piece& piece : pieces) {
      if (piece.excluded) {
        if (!excluding)
          add_loss(pt, LossReason::kPrivacy, "a process that [privacy] excludes ran then",
                   piece.start.time_ns, 0);
        history_.losses.back().set_end_ns(piece.end.time_ns);
      }
      excluding = piece.excluded;
      if (piece.excluded || piece.foreign) {
        cut = true;
        continue;
      }
      if (trace.pieces.empty()) {
        first_thread = piece.runs.front().thread;
        coverage.set_start_ns(piece.start.time_ns);
        if (piece.unknown_since_ns != 0) {
          first_thread = {-1, -1};
          add_loss(pt, LossReason::kLostRecords,
                   "the switch records of this trace were overwritten, so its threads are unknown",
                   piece.unknown_since_ns, piece.start.time_ns);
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
      add_loss(pt, LossReason::kPartial, "this CPU traces nothing while it hosts virtual machines",
               pt.opened_ns(), pt.end_ns());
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
  const std::uint64_t asked_ns_;
};

}  // namespace

void select_traces(HistoryBuilder& builder) {
  if (!builder.input.trace || builder.input.trace->index().pt_info().empty()) return;

  TraceSelector selector{builder};
  for (const Ring* pt : builder.rings(*builder.input.trace, GroupKind::kPt)) {
    if (pt->has_trace()) {
      selector.add(*pt);
    } else {
      builder.add_coverage(*pt, pt->trace_wrapped());
    }
  }
}

}  // namespace itrace
