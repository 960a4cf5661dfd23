#include "daemon/snapshot/history.h"

#include <algorithm>
#include <array>

#include "daemon/capture/losses.h"
#include "daemon/capture/psb.h"
#include "daemon/privacy/stack_copy.h"

namespace itrace {
namespace {

using Ring = state::Capture::Ring;
using Verdict = Selector::Verdict;

// PT's packet for "some trace is missing here". It stands in for what is cut out, and decoders
// pick up again at the PSB that follows.
constexpr std::array<std::uint8_t, 2> kOverflowPacket{0x02, 0xf3};

struct CpuRings {
  const Ring* pt = nullptr;
  const Ring* sampling = nullptr;
  const Ring* scheduler = nullptr;
};

struct Switch {
  std::uint64_t time_ns;
  ThreadBody from;
  ThreadBody to;
  Bytes record;
};

// A stretch of time for which one thread had the CPU.
struct Run {
  std::uint64_t start_ns;
  std::uint64_t end_ns;
  ThreadBody thread;
};

Switch switch_in(Bytes record) {
  const Origin origin = origin_of(record);
  const ThreadBody own{origin.pid, origin.tid};
  const auto other = body_of<ThreadBody>(record);
  const bool out = (header_of(record).misc & PERF_RECORD_MISC_SWITCH_OUT) != 0;
  return {origin.time, out ? own : other, out ? other : own, record};
}

bool concerns(const v1::Loss& loss, std::string_view source, std::uint32_t cpu) {
  return (loss.source() == source || loss.source() == "all") &&
         (!loss.has_cpu() || loss.cpu() == cpu);
}

class HistoryBuilder {
 public:
  HistoryBuilder(const SnapshotInput& input, Selector& selector, DumpRule& rule)
      : input_(input), selector_(selector), rule_(rule) {
    const v1::Snapshot& header = input.job.header();
    const std::uint64_t asked = header.trigger().time_ns();
    const std::uint64_t last = header.selection().last_ns();
    cutoff_ = last != 0 && last < asked ? asked - last : 0;
  }

  History build() {
    for (const auto& [cpu, rings] : rings_by_cpu()) {
      const std::vector<Switch> switches = merged_switches(rings);
      const std::pair<std::uint64_t, std::uint64_t> traced = add_trace(rings, switches);
      add_samples(rings.sampling);
      add_switches(rings.scheduler, switches, traced);
    }
    const v1::Trigger& trigger = input_.job.header().trigger();
    note_activity({trigger.pid(), trigger.tid()}, trigger.time_ns(), trigger.time_ns(), true);
    add_known_losses();
    std::stable_sort(
        history_.coverage.begin(), history_.coverage.end(),
        [](const v1::Coverage& a, const v1::Coverage& b) { return a.source() < b.source(); });
    return std::move(history_);
  }

 private:
  bool wants_cpu(std::uint32_t cpu) const {
    const auto& cpus = input_.job.header().selection().cpus();
    return cpus.empty() || std::find(cpus.begin(), cpus.end(), cpu) != cpus.end();
  }

  std::map<std::uint32_t, CpuRings> rings_by_cpu() const {
    std::map<std::uint32_t, CpuRings> by_cpu;
    for (const Ring& ring : input_.rest->index().rings()) {
      const auto kind = static_cast<GroupKind>(ring.kind());
      if (!wants_cpu(ring.cpu())) continue;
      if (kind == GroupKind::kSampling) by_cpu[ring.cpu()].sampling = &ring;
      if (kind == GroupKind::kScheduler) by_cpu[ring.cpu()].scheduler = &ring;
    }
    if (!input_.trace) return by_cpu;
    for (const Ring& ring : input_.trace->index().rings()) {
      if (ring.has_trace() && wants_cpu(ring.cpu())) by_cpu[ring.cpu()].pt = &ring;
    }
    return by_cpu;
  }

  // The time from which a ring's records are complete.
  static std::uint64_t complete_since(const Ring& ring, Bytes records) {
    if (!ring.records_wrapped()) return ring.opened_ns();
    return records.empty() ? ring.end_ns() : origin_of(records.first(header_of(records).size)).time;
  }

  // The scheduler's records and, from before those begin, the ones that PT's leader kept. The two
  // events stamp the same switch with different times, so they must not overlap.
  std::vector<Switch> merged_switches(const CpuRings& rings) {
    std::vector<Switch> switches;
    const Bytes scheduled =
        rings.scheduler != nullptr ? input_.rest->bytes(rings.scheduler->records()) : Bytes{};
    if (rings.pt != nullptr) {
      const std::uint64_t until =
          rings.scheduler != nullptr ? complete_since(*rings.scheduler, scheduled) : UINT64_MAX;
      for_each_record(input_.trace->bytes(rings.pt->records()), [&](Bytes record) {
        if (origin_of(record).time < until)
          add_switch(switches, switch_in(record), rings.pt->cpu());
      });
    }
    for_each_record(scheduled, [&](Bytes record) {
      add_switch(switches, switch_in(record), rings.scheduler->cpu());
    });
    if (rings.pt != nullptr && !switches.empty() && switches.back().time_ns < rings.pt->end_ns()) {
      bridge_gap(switches, {rings.pt->last_pid(), rings.pt->last_tid()}, rings.pt->end_ns(),
                 rings.pt->cpu());
    }
    return switches;
  }

  void add_switch(std::vector<Switch>& switches, const Switch& next, std::uint32_t cpu) {
    const bool out = (header_of(next.record).misc & PERF_RECORD_MISC_SWITCH_OUT) != 0;
    if (out && !switches.empty()) bridge_gap(switches, next.from, next.time_ns, cpu);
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
      if (concerns(loss, "pt", cpu) && loss.reason() != "snapshot" &&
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
      if (piece.end.time_ns < std::max(known, cutoff_)) continue;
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
        piece.wanted |= verdict == Verdict::kKeep && run.end_ns >= cutoff_;
        piece.excluded |= verdict == Verdict::kExcluded;
      }
      pieces.push_back(piece);
    }
    return pieces;
  }

  // Returns the span of time that the kept trace has, which is empty if there is none.
  std::pair<std::uint64_t, std::uint64_t> add_trace(const CpuRings& rings,
                                                    const std::vector<Switch>& switches) {
    if (rings.pt == nullptr) return {1, 0};
    const Ring& pt = *rings.pt;
    const Bytes bytes = input_.trace->bytes(pt.trace());
    const std::vector<Run> runs = runs_of(pt, switches);
    std::vector<Piece> pieces = pieces_of(rings, bytes, runs);
    const auto wanted = [](const Piece& piece) { return piece.wanted; };
    pieces.erase(std::find_if(pieces.rbegin(), pieces.rend(), wanted).base(), pieces.end());
    pieces.erase(pieces.begin(), std::find_if(pieces.begin(), pieces.end(), wanted));

    v1::Coverage& coverage = add_coverage(pt, pt.trace_wrapped());
    CpuTrace trace{&pt, {}, {}};
    bool cut = false;
    for (const Piece& piece : pieces) {
      if (piece.excluded) {
        if (!std::exchange(cut, true)) {
          history_.losses.push_back(
              make_loss({"pt", pt.cpu(), "privacy", "a process that [privacy] excludes ran then"},
                        piece.start.time_ns, 0));
        }
        history_.losses.back().set_end_ns(piece.end.time_ns);
        continue;
      }
      if (trace.pieces.empty()) {
        trace.first_thread = piece.runs.front().thread;
        coverage.set_start_ns(piece.start.time_ns);
        if (piece.unknown_since_ns != 0) {
          trace.first_thread = {-1, -1};
          history_.losses.push_back(make_loss(
              {"pt", pt.cpu(), "lost_records",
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
        note_activity(run.thread, std::max(run.start_ns, piece.start.time_ns),
                      std::min(run.end_ns, piece.end.time_ns), true);
      }
    }
    if (pt.partial()) {
      history_.losses.push_back(make_loss(
          {"pt", pt.cpu(), "partial", "this CPU traces nothing while it hosts virtual machines"},
          pt.opened_ns(), pt.end_ns()));
    }
    if (trace.pieces.empty()) return {1, 0};
    history_.traces.push_back(std::move(trace));
    window_start_ = std::min(window_start_, pt.trace_wrapped() ? coverage.start_ns()
                                                               : std::max(cutoff_, pt.opened_ns()));
    return {coverage.start_ns(), coverage.end_ns()};
  }

  void add_samples(const Ring* ring) {
    if (ring == nullptr) return;
    history_.sampling_rings.push_back(ring);
    v1::Coverage& coverage = cover_records(*ring);
    const perf_event_attr attr = attr_from(ring->attr());
    for_each_record(input_.rest->bytes(ring->records()), [&](Bytes record) {
      const Origin origin = origin_of(record);
      if (origin.time < cutoff_ ||
          selector_.at(origin.pid, origin.tid, origin.time) != Verdict::kKeep)
        return;
      const auto parts = parse_sample(attr, record);
      if (!parts) return;
      note_activity({origin.pid, origin.tid}, origin.time, origin.time, true);
      keep(censor(attr, record, *parts), &coverage);
      history_.has_kernel_samples |=
          (header_of(record).misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_KERNEL;
    });
  }

  TimedRecord censor(const perf_event_attr& attr, Bytes record, const SampleParts& parts) {
    const Origin origin = origin_of(record);
    const Process* process = input_.processes.at(origin.pid, origin.time);
    const bool has_user_part = parts.registers_abi != 0 || parts.stack_field == 0;
    if (const char* why =
            has_user_part ? rule_.objection(process, origin.tid, origin.time) : nullptr) {
      const auto [code, added] = code_of_.try_emplace(process);
      if (process != nullptr) history_.active[process].memory_withheld = why;
      if (process != nullptr && added) code->second = process->regions();
      return {
          origin.time,
          bytes_of(history_.made.emplace_back(without_memory(attr, record, parts, code->second)))};
    }
    const ThreadState state{parts.registers_abi, parts.registers, parts.stack};
    const bool in_kernel =
        (header_of(record).misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_KERNEL;
    const std::size_t kept = in_kernel && may_be_in_exec(state, origin, input_.processes)
                                 ? 0
                                 : below_arguments(state).size();
    if (kept == parts.stack.size()) return {origin.time, record};
    return {origin.time, record, static_cast<std::uint32_t>(parts.stack_field),
            static_cast<std::uint32_t>(kept)};
  }

  // The trace needs every switch in its span. They hold nothing but pids and times.
  void add_switches(const Ring* scheduler, const std::vector<Switch>& switches,
                    std::pair<std::uint64_t, std::uint64_t> traced) {
    v1::Coverage* coverage = scheduler != nullptr ? &cover_records(*scheduler) : nullptr;
    for (const Switch& next : switches) {
      const std::uint64_t time = next.time_ns;
      const auto is_kept = [&](ThreadBody thread) {
        return selector_.at(thread.pid, thread.tid, time) == Verdict::kKeep;
      };
      const bool scheduled = coverage != nullptr && time >= coverage->start_ns() &&
                             (!selector_.narrows() || is_kept(next.from) || is_kept(next.to));
      // So does the one before it, which says who runs when it begins.
      const std::uint64_t until = &next != &switches.back() ? (&next + 1)->time_ns : UINT64_MAX;
      const bool explains_trace =
          traced.first <= traced.second && until >= traced.first && time <= traced.second;
      if (!scheduled && !explains_trace) continue;
      keep({time, next.record}, scheduled ? coverage : nullptr);
      const Origin origin = origin_of(next.record);
      note_activity({origin.pid, origin.tid}, time, time, false);
    }
  }

  void keep(TimedRecord record, v1::Coverage* coverage) {
    history_.records.push_back(record);
    if (coverage == nullptr) return;
    coverage->set_records(coverage->records() + 1);
    coverage->set_bytes(coverage->bytes() + record.size());
  }

  v1::Coverage& add_coverage(const Ring& ring, bool wrapped) {
    v1::Coverage& coverage = history_.coverage.emplace_back();
    coverage.set_source(name_of(static_cast<GroupKind>(ring.kind())));
    coverage.set_cpu(ring.cpu());
    coverage.set_wrapped(wrapped);
    return coverage;
  }

  v1::Coverage& cover_records(const Ring& ring) {
    v1::Coverage& coverage = add_coverage(ring, ring.records_wrapped());
    const std::uint64_t start =
        std::max(cutoff_, complete_since(ring, input_.rest->bytes(ring.records())));
    std::uint64_t end = ring.end_ns();
    for (const v1::Loss& loss : input_.losses) {
      if (loss.end_ns() == 0 && loss.reason() != "unavailable" &&
          concerns(loss, coverage.source(), ring.cpu())) {
        end = std::min(end, loss.start_ns());
      }
    }
    window_start_ = std::min(window_start_, start);
    if (start > end) return coverage;
    coverage.set_start_ns(start);
    coverage.set_end_ns(end);
    return coverage;
  }

  void note_activity(ThreadBody thread, std::uint64_t start_ns, std::uint64_t end_ns,
                     bool needs_code) {
    for (const Process* process = input_.processes.at(thread.pid, end_ns); process != nullptr;
         process = input_.processes.at(thread.pid, process->start_ns - 1)) {
      if (selector_.at(thread.pid, thread.tid, std::max(start_ns, process->start_ns)) ==
          Verdict::kKeep) {
        Activity& activity = history_.active[process];
        activity.tids.insert(thread.tid);
        activity.needs_code |= needs_code;
      }
      if (process->start_ns <= start_ns) break;
    }
  }

  void add_known_losses() {
    const std::uint64_t copied = input_.rest->index().clock().perf_ns();
    for (const v1::Loss& loss : input_.losses) {
      const bool over_before =
          loss.end_ns() != 0 && loss.end_ns() < std::min(window_start_, copied);
      if (over_before || loss.start_ns() > copied ||
          (loss.has_cpu() && !wants_cpu(loss.cpu()) && loss.source() != "sideband"))
        continue;
      // A brief stop matters only to the history that it interrupted.
      const bool brief = loss.reason() == "snapshot" || loss.reason() == "frozen";
      if (brief && std::none_of(history_.coverage.begin(), history_.coverage.end(),
                                [&](const v1::Coverage& span) {
                                  return concerns(loss, span.source(), span.cpu()) &&
                                         loss.end_ns() > span.start_ns() &&
                                         loss.end_ns() < span.end_ns();
                                })) {
        continue;
      }
      history_.losses.push_back(loss);
    }
    std::stable_sort(
        history_.losses.begin(), history_.losses.end(),
        [](const v1::Loss& a, const v1::Loss& b) { return a.start_ns() < b.start_ns(); });
  }

  const SnapshotInput& input_;
  Selector& selector_;
  DumpRule& rule_;
  std::map<const Process*, std::vector<const Region*>> code_of_;
  std::uint64_t cutoff_ = 0;
  std::uint64_t window_start_ = UINT64_MAX;
  History history_;
};

}  // namespace

History select_history(const SnapshotInput& input, Selector& selector, DumpRule& rule) {
  return HistoryBuilder{input, selector, rule}.build();
}

}  // namespace itrace
