#include "lib/pt/chunks.h"

#include <algorithm>

#include "lib/base/units.h"
#include "lib/recording/packet_scanner.h"

namespace itrace::decode {
namespace {

// Large enough to hide the cost of a decoder, and small enough to hold one for each of 256 CPUs.
constexpr std::uint64_t kMinChunk = 6 * kKiB;
// CPUs write a PSB every 64 KiB at most.
constexpr std::uint64_t kMaxChunk = 4 * kMiB;

void extend(Chunk& chunk, Bytes bytes) {
  if (bytes.size() > kMaxChunk - chunk.size) {
    bytes = bytes.first(kMaxChunk - chunk.size);
    chunk.too_long = true;
  }
  if (!bytes.empty()) chunk.parts.push_back(bytes);
  chunk.size += bytes.size();
}

auto owner_entry(const TraceStream& stream, Time time) {
  const auto next =
      std::upper_bound(stream.owners.begin(), stream.owners.end(), time,
                       [](Time wanted, const auto& entry) { return wanted < entry.first; });
  return next == stream.owners.begin() ? next : std::prev(next);
}

bool wants_tid(const Recording& recording, std::int32_t tid, const Filter& filter) {
  const std::vector<const Thread*>& lives = recording.threads_by_tid.at(tid);
  return std::any_of(lives.begin(), lives.end(),
                     [&](const Thread* thread) { return filter.wants(*thread); });
}

}  // namespace

std::vector<Chunk> cut_into_chunks(const TraceSetup& setup, const TraceStream& stream) {
  std::vector<Chunk> chunks;
  bool open = false;
  for (const TraceStream::Piece& piece : stream.pieces) {
    open = open && piece.continues;
    std::size_t taken = 0;
    for (;;) {
      const std::size_t skip = open ? kMinChunk - std::min(kMinChunk, chunks.back().size) : 0;
      const auto point = find_sync_point(piece.bytes, taken + skip);
      if (!point) break;
      Chunk chunk;
      chunk.stream = &stream;
      chunk.reference_tsc = piece.reference_tsc;
      chunk.timed = point->tsc.has_value();
      chunk.follows_loss = !open && !chunks.empty();
      if (point->tsc) chunk.start = setup.time_of(whole_tsc(*point->tsc, piece.reference_tsc));
      const std::size_t end = point->offset + point->size;
      if (open) extend(chunks.back(), piece.bytes.subspan(taken, end - taken));
      extend(chunk, piece.bytes.subspan(point->offset, point->size));
      chunks.push_back(std::move(chunk));
      taken = end;
      open = true;
    }
    if (open) extend(chunks.back(), piece.bytes.subspan(taken));
  }

  // One damaged timestamp must not drag all later ones along.
  for (std::size_t i = 1; i + 1 < chunks.size(); ++i) {
    if (chunks[i].start > chunks[i + 1].start) chunks[i].start = chunks[i - 1].start;
  }
  for (std::size_t i = 1; i < chunks.size(); ++i) {
    chunks[i].start = std::max(chunks[i].start, chunks[i - 1].start);
    chunks[i - 1].end = chunks[i].start;
  }
  return chunks;
}

const Thread& owner_at(const Recording& recording, const TraceStream& stream, Time time) {
  if (stream.cpu < 0) return *recording.thread_at(stream.tid, time);
  if (time == kForever) return *recording.thread_at(stream.owners.front().second->tid, time);
  return *owner_entry(stream, time)->second;
}

std::vector<std::pair<Time, const Thread*>> possible_owners(const TraceStream& stream, Time from,
                                                            Time to, std::uint64_t ip) {
  constexpr std::size_t kEnough = 64;
  std::vector<std::pair<Time, const Thread*>> ran;
  std::vector<std::pair<Time, const Thread*>> possible;
  const auto add = [](auto& list, Time start, const Thread* thread) {
    if (std::none_of(list.begin(), list.end(),
                     [&](const auto& entry) { return entry.second == thread; }))
      list.emplace_back(start, thread);
  };
  for (auto entry = owner_entry(stream, from);
       entry != stream.owners.end() && entry->first <= to && possible.size() < kEnough; ++entry) {
    const Thread& thread = *entry->second;
    if (thread.tid == 0) continue;
    const Time start = std::max(from, entry->first);
    const Time end =
        std::next(entry) != stream.owners.end() ? std::min(to, std::next(entry)->first) : to;
    if (ran.size() < kEnough) add(ran, start, &thread);
    // Nothing is known of the code of a thread that is unknown or left out.
    if (thread.tid < 0 || thread.process->omitted ||
        thread.process->space_at(end).find(ip) != nullptr) {
      add(possible, start, &thread);
    }
  }
  return possible.empty() ? ran : possible;
}

bool may_hold(const Recording& recording, const TraceStream& stream, const Filter& filter) {
  return wants_tid(recording, stream.owners.front().second->tid, filter) ||
         std::any_of(stream.owners.begin(), stream.owners.end(),
                     [&](const auto& entry) { return filter.wants(*entry.second); });
}

std::optional<Time> last_wanted_moment(const Recording& recording, const Chunk& chunk,
                                       const Filter& filter) {
  const TraceStream& stream = *chunk.stream;
  const Time from = std::max(chunk.start, filter.from);
  Time to = std::min(chunk.end, filter.to);
  if (chunk.timed && from > to) return std::nullopt;
  if (stream.cpu < 0 || !chunk.timed || !recording.trace_setup.converts_time) {
    const std::int32_t tid = stream.owners.front().second->tid;
    return wants_tid(recording, tid, filter) ? std::optional{to} : std::nullopt;
  }
  for (auto entry = owner_entry(stream, to);; --entry) {
    if (filter.wants(*entry->second)) return to;
    if (entry == stream.owners.begin() || entry->first <= from) return std::nullopt;
    to = entry->first;
  }
}

}  // namespace itrace::decode
