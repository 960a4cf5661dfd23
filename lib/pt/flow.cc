#include "lib/pt/flow.h"

#include <sched.h>

#include <algorithm>

#include "lib/pt/chunk_decoder.h"
#include "lib/pt/in_order.h"
#include "lib/pt/replay.h"

namespace itrace::decode {
namespace {

constexpr unsigned kMaxJobs = 256;
// How far decode_last() looks back for calls, in a thread that makes none.
constexpr std::size_t kMaxLastChunks = 64;
constexpr std::uint64_t kMaxLastInstructions = 2'000'000;

unsigned usable_cores() {
  cpu_set_t cores;
  if (::sched_getaffinity(0, sizeof(cores), &cores) != 0) return kMaxJobs;
  return static_cast<unsigned>(CPU_COUNT(&cores));
}

struct Selected {
  const Chunk* chunk;
  Time last_moment;
};

// On a busy CPU, most of a chunk may be others'.
void keep_only(const Thread& thread, DecodedChunk& chunk) {
  DecodedChunk kept{.slices = {},
                    .steps = {},
                    .gaps = std::move(chunk.gaps),
                    .addresses = {},
                    .timed = chunk.timed};
  for (const DecodedChunk::Slice& slice : chunk.slices) {
    if (slice.thread != &thread) continue;
    const std::uint32_t first = chunk.steps[slice.first].instructions;
    const std::uint32_t end = chunk.steps[slice.end - 1].instructions;
    const auto start = static_cast<std::uint32_t>(kept.steps.size());
    kept.slices.push_back({&thread, start, start + slice.end - slice.first});
    kept.steps.insert(kept.steps.end(), chunk.steps.begin() + slice.first,
                      chunk.steps.begin() + slice.end);
    if (chunk.addresses.empty()) continue;
    for (Step& step : std::span{kept.steps}.subspan(start))
      step.instructions += static_cast<std::uint32_t>(kept.addresses.size()) - first;
    kept.addresses.insert(kept.addresses.end(), chunk.addresses.begin() + first,
                          chunk.addresses.begin() + end);
  }
  chunk = std::move(kept);
}

}  // namespace

struct FlowDecoder::State {
  State(const Recording& source, const SymbolIndex& index)
      : recording(source), symbols(index), untraced(source), chunks(source.traces.size()) {}

  // The chunks that may hold what the filter wants, by their start.
  std::vector<Selected> select(const Filter& filter) {
    std::vector<Selected> selected;
    for (std::size_t i = 0; i < recording.traces.size(); ++i) {
      if (!may_hold(recording, recording.traces[i], filter)) continue;
      if (!chunks[i]) chunks[i] = cut_into_chunks(recording.trace_setup, recording.traces[i]);
      for (const Chunk& chunk : *chunks[i]) {
        if (const auto moment = last_wanted_moment(recording, chunk, filter)) {
          selected.push_back({&chunk, *moment});
        }
      }
    }
    std::stable_sort(selected.begin(), selected.end(), [](const Selected& a, const Selected& b) {
      return a.chunk->start < b.chunk->start;
    });
    return selected;
  }

  DecodedChunk decode(unsigned worker, const Chunk& chunk, FlowOptions::Detail detail) {
    if (!decoders[worker]) decoders[worker] = ChunkDecoder::create(recording, symbols, routines);
    return decoders[worker]->decode(chunk, detail);
  }

  const Recording& recording;
  const SymbolIndex& symbols;
  RoutineTable routines;
  UntracedRuns untraced;
  std::vector<std::optional<std::vector<Chunk>>> chunks;  // By stream, cut when first needed.
  std::vector<std::unique_ptr<ChunkDecoder>> decoders{kMaxJobs};
};

FlowDecoder::FlowDecoder(const Recording& recording, const SymbolIndex& symbols)
    : state_(std::make_unique<State>(recording, symbols)) {}

FlowDecoder::~FlowDecoder() = default;

FlowTotals FlowDecoder::decode(const Filter& filter, const FlowOptions& options, FlowSink& sink) {
  const std::vector<Selected> selected = state_->select(filter);
  std::uint64_t total = 0;
  for (const Selected& entry : selected) total += entry.chunk->size;
  const std::size_t jobs = options.jobs != 0 ? options.jobs : usable_cores();
  const std::size_t workers = std::clamp<std::size_t>(std::min(jobs, selected.size()), 1, kMaxJobs);

  InOrder<DecodedChunk> decoded{
      selected.size(), static_cast<unsigned>(workers), [&](unsigned worker, std::size_t job) {
        const Chunk& chunk = *selected[job].chunk;
        // The filter's times cut between steps, which counting alone does not make.
        const bool is_cut = options.detail == FlowOptions::Detail::kCounts &&
                            (chunk.start < filter.from || chunk.end > filter.to);
        return state_->decode(worker, chunk, is_cut ? FlowOptions::Detail::kCalls : options.detail);
      }};
  Replay replay{state_->recording, state_->untraced, filter, options.detail, sink};
  std::uint64_t done = 0;
  for (std::size_t i = 0; i < selected.size() && !sink.done(); ++i) {
    replay.add(decoded.next(), i + 1 < selected.size() ? selected[i + 1].chunk->start : kForever);
    done += selected[i].chunk->size;
    if (options.progress) options.progress(done, total);
  }
  return replay.finish();
}

FlowTotals FlowDecoder::decode_last(const Thread& thread, Time until, std::size_t events,
                                    FlowSink& sink, FlowOptions::Detail detail) {
  const bool by_calls = detail == FlowOptions::Detail::kCalls;
  Filter filter;
  filter.threads.resize(state_->recording.threads.size());
  filter.threads[thread.index] = true;
  filter.to = until;
  // A quiet CPU's chunk can begin long before the thread's part in it, so go by that part.
  std::vector<Selected> selected = state_->select(filter);
  std::stable_sort(selected.begin(), selected.end(), [](const Selected& a, const Selected& b) {
    return a.last_moment < b.last_moment;
  });

  std::vector<std::pair<Time, DecodedChunk>> decoded;  // With each chunk's start, the last first.
  std::priority_queue<std::pair<Time, std::size_t>> uncounted;
  std::size_t found = 0;
  std::uint64_t instructions = 0;
  while (!selected.empty() && found < events &&
         (!by_calls || (decoded.size() < kMaxLastChunks && instructions < kMaxLastInstructions))) {
    const Chunk& chunk = *selected.back().chunk;
    selected.pop_back();
    // Whatever is older than the chunks that are left out would have holes.
    filter.from = selected.empty() || !chunk.timed ? 0 : selected.back().last_moment;
    DecodedChunk& result =
        decoded.emplace_back(chunk.start, state_->decode(0, chunk, detail)).second;
    for (const DecodedChunk::Slice& slice : result.slices) {
      if (slice.thread != &thread) continue;
      for (std::uint32_t i = slice.first; i < slice.end; ++i) {
        const Step& step = result.steps[i];
        if (step.time > until) break;
        const std::size_t count =
            i != slice.first ? step.instructions - result.steps[i - 1].instructions : 0;
        instructions += count;
        if (!by_calls) {
          if (count != 0) uncounted.emplace(result.steps[i - 1].time, count);
        } else if (step.kind == Step::Kind::kCall || step.kind == Step::Kind::kReturn) {
          uncounted.emplace(step.time, 1);
        }
      }
    }
    keep_only(thread, result);
    for (; !uncounted.empty() && uncounted.top().first >= filter.from; uncounted.pop())
      found += uncounted.top().second;
  }

  std::reverse(decoded.begin(), decoded.end());
  std::stable_sort(decoded.begin(), decoded.end(),
                   [](const auto& a, const auto& b) { return a.first < b.first; });
  Replay replay{state_->recording, state_->untraced, filter, detail, sink};
  for (std::size_t i = 0; i < decoded.size(); ++i) {
    replay.add(std::move(decoded[i].second),
               i + 1 < decoded.size() ? decoded[i + 1].first : kForever);
  }
  return replay.finish();
}

}  // namespace itrace::decode
