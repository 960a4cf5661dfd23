// Holds our decoder against libipt's, and prints what it found as JSON.
//
//   judge-decoder compare SOURCE N   each chunk, and N seeded mutations of them
//   judge-decoder race SOURCE        the time that each takes to count the instructions
//
// Both are given the code of the process that ran most, as it was at its end.
#include <fmt/core.h>

#include <chrono>
#include <random>

#include "lib/pt/chunk_decoder.h"
#include "lib/recording/packet_scanner.h"
#include "lib/recording/readers/source.h"
#include "lib/symbols/symbol_index.h"

namespace itrace::decode {
namespace {

using Addresses = std::vector<std::uint64_t>;
using Image = std::unique_ptr<pt_image, void (*)(pt_image*)>;

FlowTotals count(const Recording& recording) {
  const SymbolIndex symbols{recording};
  FlowSink ignore;
  return FlowDecoder{recording, symbols}.decode(*Filter::create(recording),
                                                {FlowOptions::Detail::kCounts, 1, {}}, ignore);
}

AddressSpace share_one_space(Recording& recording) {
  const auto threads = count(recording).threads;
  const auto busiest = std::ranges::max_element(threads, {}, &FlowTotals::PerThread::instructions);
  const AddressSpace space =
      recording.threads.at(static_cast<std::size_t>(busiest - threads.begin()))
          .process->space_at(kForever);
  for (Process& process : recording.processes) {
    process.spaces = {{0, space}};
    process.omitted = false;
  }
  recording.kernel_space = {};
  recording.trace_setup.keeps_time = true;
  return space;
}

class Libipt {
 public:
  Libipt(const TraceSetup& setup, AddressSpace space) : setup_(setup) {
    pt_iscache_set_limit(sections_.get(), UINT64_MAX);
    for (const Segment* segment : space.segments()) {
      const int section =
          pt_iscache_add_file(sections_.get(), segment->file->local_path().c_str(),
                              segment->file_offset, segment->end - segment->start, segment->start);
      if (section > 0) pt_image_add_cached(image_.get(), sections_.get(), section, nullptr);
    }
  }

  // Up to the first error. True if there was none. `proved` counts those up to the last branch that
  // a packet has told: libipt goes on to the next without one. `in_64_bits` counts those before
  // any other mode. It also stops where libipt proves to be a lap late with a change of mode, which
  // since version 2.1 stays queued when its TIP is taken from behind a TNT.
  bool list(Bytes trace, Addresses& found, std::size_t& proved, std::size_t& in_64_bits) {
    constexpr std::size_t kEndless = 1 << 14;
    const pt_config config = make_pt_config(setup_, trace);
    const std::unique_ptr<pt_insn_decoder, void (*)(pt_insn_decoder*)> decoder{
        pt_insn_alloc_decoder(&config), pt_insn_free_decoder};
    pt_insn_set_image(decoder.get(), image_.get());
    int status = pt_insn_sync_set(decoder.get(), 0);
    std::size_t landed = SIZE_MAX;  // The place of the latest jump's or call's target.
    for (std::uint64_t checked = 0;;) {
      for (pt_event event{}; status >= 0 && (status & pts_event_pending) != 0;) {
        status = pt_insn_event(decoder.get(), &event, sizeof(event));
        if (event.type == ptev_disabled) proved = found.size();
        if (event.type == ptev_exec_mode && event.status_update == 0 &&
            event.variant.exec_mode.mode != ptem_64bit && landed < found.size() &&
            found[landed] == event.variant.exec_mode.ip) {
          proved = landed + 1;
          return false;
        }
      }
      if (status < 0 || (status & pts_eos) != 0) return status >= 0 || status == -pte_eos;
      pt_insn instruction{};
      status = pt_insn_next(decoder.get(), &instruction, sizeof(instruction));
      if (instruction.iclass != ptic_error) found.push_back(instruction.ip);
      if (instruction.mode == ptem_64bit && in_64_bits + 1 == found.size()) ++in_64_bits;
      const pt_insn_class kind = instruction.iclass;
      if (status >= 0 && (kind == ptic_cond_jump || kind == ptic_return)) proved = found.size();
      if (kind == ptic_jump || kind == ptic_call) landed = found.size();
      if (found.size() % kEndless != 0) continue;
      const std::uint64_t before = checked;
      pt_insn_get_offset(decoder.get(), &checked);
      if (checked == before) return false;
    }
  }

  std::uint64_t count(Bytes trace) {
    const BlockDecoder decoder = decode_blocks(trace);
    std::uint64_t total = 0;
    for (int status = 0; (status = pt_blk_sync_forward(decoder.get())) != -pte_eos;) {
      while (status >= 0) status = step(decoder.get(), status, total);
    }
    return total;
  }

  // How many of the first `most` instructions have packets that fit. Since version 2.1, list()
  // takes a TIP from behind a further TNT. No CPU defers one so far, and the block decoder refuses
  // it.
  std::uint64_t fitting(Bytes trace, std::uint64_t most) {
    const BlockDecoder decoder = decode_blocks(trace);
    std::uint64_t total = 0;
    int status = pt_blk_sync_set(decoder.get(), 0);
    while (status >= 0 && total < most) status = step(decoder.get(), status, total);
    return status == -pte_bad_query ? std::min(total, most) : most;
  }

 private:
  using BlockDecoder = std::unique_ptr<pt_block_decoder, void (*)(pt_block_decoder*)>;

  BlockDecoder decode_blocks(Bytes trace) {
    const pt_config config = make_pt_config(setup_, trace);
    BlockDecoder decoder{pt_blk_alloc_decoder(&config), pt_blk_free_decoder};
    pt_blk_set_image(decoder.get(), image_.get());
    return decoder;
  }

  static int step(pt_block_decoder* decoder, int status, std::uint64_t& total) {
    if ((status & pts_event_pending) != 0) {
      pt_event event;
      return pt_blk_event(decoder, &event, sizeof(event));
    }
    pt_block block;
    status = pt_blk_next(decoder, &block, sizeof(block));
    total += block.ninsn;
    return status;
  }

  const TraceSetup& setup_;
  std::unique_ptr<pt_image_section_cache, void (*)(pt_image_section_cache*)> sections_{
      pt_iscache_alloc(nullptr), pt_iscache_free};
  Image image_{pt_image_alloc(nullptr), pt_image_free};
};

std::vector<std::uint8_t> joined(const std::vector<Bytes>& parts) {
  std::vector<std::uint8_t> all;
  for (const Bytes part : parts) all.insert(all.end(), part.begin(), part.end());
  return all;
}

void mutate(std::vector<std::uint8_t>& trace, std::mt19937& random) {
  constexpr std::size_t kPsbSize = 16;
  trace.resize(std::min<std::size_t>(trace.size(), 200 + random() % 4000));
  const auto at =
      trace.begin() + static_cast<std::ptrdiff_t>(kPsbSize + random() % (trace.size() - kPsbSize));
  switch (random() % 5) {
    case 0:
      *at ^= static_cast<std::uint8_t>(1U << random() % 8);
      break;
    case 1:
      *at = static_cast<std::uint8_t>(random());
      break;
    case 2:
      trace.erase(at);
      break;
    case 3:
      trace.insert(at, static_cast<std::uint8_t>(random()));
      break;
    default:
      trace.insert(at, {0x02, 0xf3});  // An overflow.
  }
}

// Outside a PSB, a TIP follows MODE.Exec and a FUP follows MODE.TSX. Since version 2.1, libipt
// takes the opposite for Event Trace, which we do not record or read.
void cut_before_stray_mode(std::vector<std::uint8_t>& trace) {
  if (const pt_version version = pt_library_version(); version.major == 2 && version.minor == 0)
    return;
  const PacketDecoder decoder = open_packets(trace);
  pt_packet last{};
  pt_packet packet{};
  bool in_psb = false;
  for (std::size_t at = 0; pt_pkt_next(decoder.get(), &packet, sizeof(packet)) > 0;
       at += packet.size, last = packet) {
    in_psb = packet.type == ppt_psb || (in_psb && packet.type != ppt_psbend);
    if (in_psb || last.type != ppt_mode) continue;
    if (packet.type == (last.payload.mode.leaf == pt_mol_exec ? ppt_fup : ppt_tip))
      return trace.resize(at - last.size);
  }
}

bool same_steps(const DecodedChunk& one, const DecodedChunk& other) {
  return std::ranges::equal(one.steps, other.steps, [](const Step& a, const Step& b) {
    return std::tie(a.time, a.from, a.to, a.routine, a.instructions, a.kind) ==
           std::tie(b.time, b.from, b.to, b.routine, b.instructions, b.kind);
  });
}

// libipt reads on past an event that fits no instruction, where we stop. If that event is a change
// of mode, libipt applies it at the first pass of its address, which in a loop is a lap early.
std::optional<std::size_t> end_of_agreement(const DecodedChunk& ours, std::size_t in_64_bits) {
  const auto damage = std::ranges::find_if(ours.steps, [&](const Step& step) {
    return step.kind == Step::Kind::kGap && ours.gaps[step.to].reason == Gap::Reason::kDamaged;
  });
  if (damage == ours.steps.end()) return std::nullopt;
  if (in_64_bits < damage->instructions) return in_64_bits;
  const std::string& detail = ours.gaps[damage->to].detail;
  if (detail.find("entry to the kernel") != std::string::npos ||
      detail.ends_with("a branch without its address"))
    return damage->instructions;
  return std::nullopt;
}

void compare(Recording& recording, unsigned mutations) {
  Libipt judge{recording.trace_setup, share_one_space(recording)};
  const SymbolIndex symbols{recording};
  RoutineTable routines;
  const auto decoder = ChunkDecoder::create(recording, symbols, routines);
  std::vector<Chunk> chunks;
  for (const TraceStream& stream : recording.traces) {
    for (Chunk& chunk : cut_into_chunks(recording.trace_setup, stream))
      chunks.push_back(std::move(chunk));
  }
  std::uint64_t instructions = 0, errors = 0, earlier = 0, differences = 0;
  for (unsigned round = 0; round < chunks.size() + mutations; ++round) {
    Chunk chunk = chunks[round % chunks.size()];
    std::vector<std::uint8_t> trace = joined(chunk.parts);
    std::mt19937 random{round};
    if (round >= chunks.size()) {
      mutate(trace, random);
      cut_before_stray_mode(trace);
    }
    chunk.parts = {trace};
    Addresses theirs;
    std::size_t proved = 0, in_64_bits = 0;
    const bool is_whole = judge.list(trace, theirs, proved, in_64_bits);
    const DecodedChunk ours = decoder->decode(chunk, FlowOptions::Detail::kInstructions);
    const bool is_exact =
        is_whole && round + 1 < chunks.size() && chunks[round + 1].stream == chunk.stream;
    if (!is_exact) theirs.resize(proved);
    if (round >= chunks.size()) theirs.resize(judge.fitting(trace, theirs.size()));
    if (const auto end = end_of_agreement(ours, in_64_bits);
        round >= chunks.size() && end && *end < theirs.size()) {
      theirs.resize(*end);
      ++earlier;
    }
    const auto [their_end, our_end] = std::ranges::mismatch(theirs, ours.addresses);
    const DecodedChunk counted = decoder->decode(chunk, FlowOptions::Detail::kCounts);
    const bool agrees =
        their_end == theirs.end() && (!is_exact || our_end == ours.addresses.end()) &&
        same_steps(ours, decoder->decode(chunk, FlowOptions::Detail::kCalls)) &&
        (counted.steps.empty() ? 0 : counted.steps.back().instructions) == ours.addresses.size();
    instructions += theirs.size();
    errors += is_whole ? 0 : 1;
    differences += agrees ? 0 : 1;
    if (!agrees) {
      fmt::print(stderr, "round {}: libipt has {} instructions, we {}, and {} are the same; {}\n",
                 round, theirs.size(), ours.addresses.size(), their_end - theirs.begin(),
                 ours.gaps.empty() ? "no gap" : ours.gaps[0].detail);
    }
  }
  fmt::print(R"({{"instructions": {}, "errors": {}, "earlier": {},  "differences": {}}})"
             "\n",
             instructions, errors, earlier, differences);
}

void race(Recording& recording) {
  using Clock = std::chrono::steady_clock;
  const AddressSpace space = share_one_space(recording);
  std::vector<std::vector<std::uint8_t>> traces;
  for (const TraceStream& stream : recording.traces) {
    std::vector<Bytes> parts;
    for (const TraceStream::Piece& piece : stream.pieces) parts.push_back(piece.bytes);
    if (!parts.empty()) traces.push_back(joined(parts));
  }
  const auto start = Clock::now();
  const std::uint64_t ours = count(recording).instructions;
  const auto middle = Clock::now();
  Libipt judge{recording.trace_setup, space};
  std::uint64_t theirs = 0;
  for (const auto& trace : traces) theirs += judge.count(trace);
  fmt::print(R"({{"ours": {}, "our_ns": {}, "theirs": {}, "their_ns": {}}})"
             "\n",
             ours, (middle - start).count(), theirs, (Clock::now() - middle).count());
}

}  // namespace
}  // namespace itrace::decode

int main(int count, char** words) {
  const std::vector<std::string> arguments{words + 1, words + count};
  const auto recording = itrace::decode::open_recording(arguments.at(1));
  if (!recording) {
    fmt::print(stderr, "{}\n", recording.error().describe());
    return 1;
  }
  if (arguments[0] == "race") {
    itrace::decode::race(**recording);
  } else {
    itrace::decode::compare(**recording, static_cast<unsigned>(std::stoul(arguments.at(2))));
  }
}
