#include "lib/pt/chunk_decoder.h"

#include <fmt/core.h>

#include <algorithm>
#include <new>

#include "lib/base/text.h"
#include "lib/pt/code_view.h"
#include "lib/pt/step_writer.h"
#include "lib/recording/packet_scanner.h"

namespace itrace::decode {
namespace {

using Kind = Step::Kind;
using Anchor = PacketScanner::Anchor;

// Where a preamble is written when decoding resumes near the chunk's start.
constexpr std::size_t kHeadroom = PacketScanner::kMaxPreamble;
// Bounds on one chunk's output, far above what 64 KiB of real trace gives.
constexpr std::size_t kMaxSteps = 1 << 21;
constexpr std::uint32_t kMaxInstructions = 1 << 25;
// So many blocks without a packet are an endless loop.
constexpr unsigned kPatience = 4096;
// "call *%rax"
constexpr std::array<std::uint8_t, 2> kIndirectCall{0xff, 0xd0};
// Stops the decoder without being an error of libipt's.
constexpr int kNotWanted = -1000;
constexpr int kEndlessLoop = -1001;
constexpr int kTooMuch = -1002;

class BlockChunkDecoder final : public ChunkDecoder {
 public:
  BlockChunkDecoder(const Recording& recording, const SymbolIndex& symbols, RoutineTable& routines)
      : recording_(recording), setup_(recording.trace_setup), view_(recording, symbols, routines) {
    if (!calls_only_) throw std::bad_alloc();
    pt_image_set_callback(
        calls_only_.get(),
        [](std::uint8_t* buffer, std::size_t, const pt_asid*, std::uint64_t, void*) {
          std::copy(kIndirectCall.begin(), kIndirectCall.end(), buffer);
          return static_cast<int>(kIndirectCall.size());
        },
        nullptr);
  }

  DecodedChunk decode(const Chunk& chunk, FlowOptions::Detail detail) override {
    start(chunk, detail);
    if (chunk.follows_loss) lost_ = Gap::Reason::kNotRecorded;
    attribute();
    int status = pt_blk_sync_set(decoder_.get(), kHeadroom);
    for (;;) {
      status = follow(status);
      // A stray last byte, such as an editor's newline, hides nothing once tracing has stopped.
      if (status == -pte_eos || (status == -pte_no_enable && offset() + 1 == buffer_.size())) break;
      const bool skipping = status == kNotWanted || thread_->process->omitted;
      if (!skipping) report(status);
      if (status == kTooMuch || !resume(skipping)) break;
      status = status_after_resuming_;
    }
    if (chunk.too_long) gap(Gap::Reason::kDamaged, "no PSB for over 4 MiB");
    if (lost_ && thread_->tid != 0) gap_for_loss();
    stop(next_ip_);
    decoder_.reset();
    return out_.take(chunk.timed);
  }

 private:
  // A branch whose target the next block or event will tell.
  struct Branch {
    pt_insn_class kind = ptic_other;
    Instruction instruction;
  };

  void start(const Chunk& chunk, FlowOptions::Detail detail) {
    chunk_ = &chunk;
    wants_addresses_ = detail == FlowOptions::Detail::kInstructions;
    buffer_.resize(kHeadroom);
    for (const Bytes part : chunk.parts) buffer_.insert(buffer_.end(), part.begin(), part.end());
    pt_config config = make_pt_config(setup_, buffer_);
    config.flags.variant.block.end_on_call = 1;
    config.flags.variant.block.end_on_jump = 1;
    decoder_.reset(pt_blk_alloc_decoder(&config));
    if (!decoder_) throw std::bad_alloc();
    stamps_.clear();
    if (!setup_.keeps_time) {
      for (const std::uint64_t tsc : list_tscs(Bytes{buffer_}.subspan(kHeadroom)))
        stamps_.push_back(setup_.time_of(whole_tsc(tsc, chunk.reference_tsc)));
    }
    scanner_.reset();
    returns_.clear();
    branch_ = {};
    lost_.reset();
    time_ = chunk.start;
    tsc_ = 0;
    last_ip_ = next_ip_ = 0;
    aborted_ = false;
  }

  // Decodes until the chunk's end or an error, and returns which.
  int follow(int status) {
    std::uint64_t checked_offset = 0;
    for (unsigned blocks = 1;; ++blocks) {
      while (status > 0 && (status & pts_event_pending) != 0) {
        pt_event event;
        status = pt_blk_event(decoder_.get(), &event, sizeof(event));
        if (status >= 0 && !handle(event)) return kNotWanted;
      }
      if (status < 0) return status;
      if ((status & pts_eos) != 0) return -pte_eos;

      pt_block block;
      status = pt_blk_next(decoder_.get(), &block, sizeof(block));
      view_.settle();
      if (block.ninsn != 0) {
        take(block);
      } else if (status == -pte_nomap && catch_up(block.ip)) {
        status = 0;
      } else if (status < 0 && status != -pte_eos) {
        next_ip_ = block.ip;
        if (out_.is_open()) arrive(block.ip);
      }
      if (out_.instructions() > kMaxInstructions) return kTooMuch;
      if (blocks % kPatience == 0) {
        if (out_.size() > kMaxSteps) return kTooMuch;
        const std::uint64_t before = std::exchange(checked_offset, offset());
        if (before == checked_offset) return kEndlessLoop;
      }
    }
  }

  void take(const pt_block& block) {
    if (!out_.is_open()) {
      if (lost_) gap_for_loss();
      site_ = view_.site(block.ip);
      out_.begin(*thread_, step_to(Kind::kBegin, block.ip));
    } else if (branch_.kind != ptic_cond_jump || !site_.contains(block.ip)) {
      arrive(block.ip);
    }
    if (wants_addresses_) list_addresses(block);
    out_.count(block.ninsn);
    last_ip_ = block.end_ip;
    next_ip_ = 0;
    if (!site_.contains(last_ip_)) site_ = view_.site(last_ip_);

    branch_.kind = block.iclass;
    if (branch_.kind == ptic_cond_jump || branch_.kind == ptic_other) return;
    if (branch_.kind != ptic_return) {
      branch_.instruction = view_.instruction(site_, last_ip_, block.mode);
      branch_.kind = branch_.instruction.kind;
      if (branch_.kind == ptic_other) return;
    }
    read_clock();
  }

  void list_addresses(const pt_block& block) {
    std::uint64_t ip = block.ip;
    for (unsigned i = 1; i < block.ninsn; ++i) {
      out_.add_address(ip);
      if (!site_.contains(ip)) site_ = view_.site(ip);
      ip += view_.instruction(site_, ip, block.mode).size;
    }
    out_.add_address(block.end_ip);
  }

  // Control has reached `ip`. `site_` still holds the instruction before.
  void arrive(std::uint64_t ip) {
    const pt_insn_class branch = std::exchange(branch_.kind, ptic_other);
    const std::uint8_t size = branch_.instruction.size;
    Kind kind = Kind::kReturn;
    switch (branch) {
      case ptic_call:
        // A call to the next instruction only asks where it is.
        if (ip == last_ip_ + size && !branch_.instruction.indirect) return;
        if (returns_.size() == 2 * PacketScanner::kMaxReturns) {
          returns_.erase(returns_.begin(), returns_.begin() + PacketScanner::kMaxReturns);
        }
        returns_.push_back(last_ip_ + size);
        [[fallthrough]];
      case ptic_far_call:
        kind = Kind::kCall;
        break;
      case ptic_return:
        if (!returns_.empty() && returns_.back() == ip) returns_.pop_back();
        break;
      case ptic_far_return:
        break;
      case ptic_jump:
      case ptic_far_jump:
        kind = branch_.instruction.indirect ? Kind::kIndirectJump : Kind::kJump;
        if (site_.contains(ip)) return;
        break;
      case ptic_cond_jump:
        kind = Kind::kConditionalJump;
        if (site_.contains(ip)) return;
        break;
      default:
        return;
    }
    const Routine* left = site_.routine;
    if (!site_.contains(ip)) site_ = view_.site(ip);
    if (kind >= Kind::kJump && site_.routine == left) return;
    out_.add(step_to(kind, ip, size));
    // With the kernel traced, threads change without tracing ever stopping.
    if (in_kernel(last_ip_) && &owner(time_) != thread_) {
      stop(ip);
      attribute();
    }
  }

  Step step_to(Kind kind, std::uint64_t ip, std::uint8_t size = 0) const {
    return {time_, last_ip_, ip,   site_.routine,
            0,     kind,     size, site_.starts_routine && ip == site_.start};
  }

  // The thread leaves the trace, and should come back at `ip` if that is known.
  void stop(std::uint64_t ip, std::uint8_t size = 0) {
    branch_ = {};
    if (out_.is_open()) out_.end({time_, last_ip_, ip, nullptr, 0, Kind::kEnd, size, false});
  }

  // False if the thread that now runs is not worth decoding.
  bool handle(const pt_event& event) {
    const bool has_ip = event.ip_suppressed == 0;
    // Whatever branch came last did so before the event.
    const auto reach = [&](std::uint64_t ip) {
      if (out_.is_open()) arrive(ip);
      next_ip_ = ip;
      if (event.has_tsc != 0) set_clock(event.tsc);
    };
    switch (event.type) {
      case ptev_enabled:
        reach(event.variant.enabled.ip);
        return attribute_entry(next_ip_);
      case ptev_disabled: {
        const bool returns = branch_.kind == ptic_call || branch_.kind == ptic_far_call;
        if (returns || !has_ip) branch_.kind = ptic_other;
        reach(has_ip ? event.variant.disabled.ip : 0);
        const std::uint8_t size = returns ? branch_.instruction.size : 0;
        stop(returns ? last_ip_ + size : next_ip_, size);
        return true;
      }
      case ptev_async_disabled:
        reach(event.variant.async_disabled.at);
        stop(next_ip_);
        return true;
      case ptev_async_branch:
        reach(event.variant.async_branch.from);
        interrupt(event.variant.async_branch.to);
        return true;
      case ptev_exec_mode:
        if (!has_ip) return true;
        reach(event.variant.exec_mode.ip);
        return out_.is_open() || attribute();
      case ptev_tsx:
        if (has_ip) reach(event.variant.tsx.ip);
        aborted_ = event.variant.tsx.aborted != 0;
        return true;
      case ptev_overflow:
        return overflow(event);
      default:
        return true;
    }
  }

  void interrupt(std::uint64_t ip) {
    const bool aborted = std::exchange(aborted_, false);
    if (!out_.is_open()) return;
    last_ip_ = std::exchange(next_ip_, ip);
    site_ = view_.site(ip);
    // An aborted transaction goes back to where it began, as longjmp does.
    out_.add(step_to(aborted ? Kind::kIndirectJump : Kind::kInterrupt, ip));
  }

  bool overflow(const pt_event& event) {
    const Thread* interrupted = out_.is_open() ? thread_ : nullptr;
    lost_ = Gap::Reason::kOverflow;
    if (interrupted != nullptr) gap_for_loss();
    returns_.clear();
    if (event.has_tsc != 0) set_clock(event.tsc);
    const bool wanted =
        event.ip_suppressed != 0 ? attribute() : attribute_entry(event.variant.overflow.ip);
    if (event.ip_suppressed != 0) return true;
    if (thread_ != interrupted) lost_ = Gap::Reason::kOverflow;
    return wanted;
  }

  void gap(Gap::Reason reason, std::string detail) {
    branch_ = {};
    out_.gap(*thread_, time_, reason, std::move(detail));
  }

  void gap_for_loss() {
    const Gap::Reason reason = *std::exchange(lost_, std::nullopt);

    gap(reason, reason == Gap::Reason::kOverflow ? "overflow: the trace has no packets for a while"
                                                 : "not recorded: the trace has a hole");
  }

  void report(int error) {
    if (error == -pte_nomap) {
      const Segment* segment = view_.segment(next_ip_);
      const std::string file = segment != nullptr ? " in " + printable(segment->file->path()) : "";
      gap(Gap::Reason::kMissingCode, next_ip_ != 0
                                         ? fmt::format("no code at {:#x}{}", next_ip_, file)
                                         : fmt::format("no code after {:#x}", last_ip_));
    } else if (error == -pte_retstack_empty && scanner_) {
      gap(Gap::Reason::kMissingCode,
          fmt::format("the return at {:#x} is from a call that lies in a gap", last_ip_));
    } else {
      const char* what = error == kEndlessLoop ? "an endless loop"
                         : error == kTooMuch   ? "too much between two PSBs"
                                               : pt_errstr(pt_errcode(error));
      gap(Gap::Reason::kDamaged, fmt::format("damaged trace: {}", what));
    }
  }

  // libipt can only go on at the next PSB, which may be 100,000 instructions away and belong to
  // another thread. So look for the next place where the IP is known, and write a PSB before it.
  bool resume(bool skipping) {
    stop(0);
    if (!scanner_) {
      original_.assign(buffer_.begin() + kHeadroom, buffer_.end());
      scanner_.emplace(setup_, original_);
    }
    const std::uint64_t failed_at = offset();
    const Thread* stopped = thread_;
    while (const auto anchor = scanner_->next()) {
      if (anchor->end + kHeadroom <= failed_at) continue;
      if (const auto tsc = scanner_->tsc()) set_clock(*tsc);
      if (!(anchor->is_psb ? attribute() : attribute_entry(anchor->ip))) continue;
      if (view_.code(anchor->ip).empty()) {
        next_ip_ = anchor->ip;
        if (std::exchange(stopped, thread_) != thread_) report(-pte_nomap);
        skipping = false;
        continue;
      }
      if (!skipping) returns_.clear();
      restart(*anchor);
      return true;
    }
    return false;
  }

  // The CPU compresses a return even if another thread has run since the call. libipt can be told
  // of such calls only by decoding them, so it is led through one call for each.
  void restart(const Anchor& anchor) {
    const std::size_t calls = std::min(returns_.size(), PacketScanner::kMaxReturns);
    std::vector<std::uint64_t> path{returns_.end() - static_cast<std::ptrdiff_t>(calls),
                                    returns_.end()};
    for (std::uint64_t& address : path) address -= kIndirectCall.size();
    path.push_back(anchor.ip);
    const std::string preamble = scanner_->preamble(path);
    const std::size_t at = kHeadroom + anchor.end - preamble.size();
    std::copy(preamble.begin(), preamble.end(), buffer_.data() + at);

    int status = pt_blk_sync_set(decoder_.get(), at);
    pt_blk_set_image(decoder_.get(), calls_only_.get());
    for (std::size_t done = 0; done < calls && status >= 0;) {
      if ((status & pts_event_pending) != 0) {
        pt_event event;
        status = pt_blk_event(decoder_.get(), &event, sizeof(event));
      } else {
        pt_block block;
        status = pt_blk_next(decoder_.get(), &block, sizeof(block));
        ++done;
      }
    }
    pt_blk_set_image(decoder_.get(), image_);
    status_after_resuming_ = status;
  }

  std::uint64_t offset() const {
    std::uint64_t value = 0;
    pt_blk_get_offset(decoder_.get(), &value);
    return value;
  }

  void read_clock() {
    std::uint64_t tsc = 0;
    if (pt_blk_time(decoder_.get(), &tsc, nullptr, nullptr) >= 0) set_clock(tsc);
  }

  void set_clock(std::uint64_t tsc) {
    if (tsc == tsc_ || !chunk_->timed) return;
    tsc_ = tsc;
    const Time time = setup_.time_of(whole_tsc(tsc, chunk_->reference_tsc));
    time_ = std::clamp(time, time_, chunk_->end);
  }

  // The trace's time on the clock of the switches and mappings, if the two can be compared.
  Time sideband_time(Time time) const {
    return chunk_->timed && setup_.converts_time ? time : kForever;
  }

  const Thread& owner(Time time) const {
    return owner_at(recording_, *chunk_->stream, sideband_time(time));
  }

  // Finds the thread that runs now, and its code. False if a narrowed snapshot omits it.
  bool attribute() {
    thread_ = &owner(time_);
    use_code_of(sideband_time(time_));
    return !thread_->process->omitted;
  }

  // The same where a thread comes back from the kernel. A trace that does not keep time says only
  // that this is before its next timestamp. False too if that leaves the thread in doubt.
  bool attribute_entry(std::uint64_t ip) {
    const TraceStream& stream = *chunk_->stream;
    if (setup_.keeps_time || stream.cpu < 0 || sideband_time(time_) == kForever) return attribute();
    const auto next =
        std::find_if(stamps_.begin(), stamps_.end(), [&](Time stamp) { return stamp > time_; });
    const Time end = recording_.manifest ? std::min(stream.end, chunk_->end) : chunk_->end;
    const auto owners = possible_owners(stream, time_, next != stamps_.end() ? *next : end, ip);
    if (owners.size() == 1) time_ = std::min(owners[0].first, chunk_->end);
    if (owners.size() <= 1) return attribute();
    stop(0);
    for (const auto& [time, thread] : owners) {
      thread_ = thread;
      if (!thread->process->omitted)
        gap(Gap::Reason::kNotRecorded,
            "not recorded: the trace has too few times to tell whose it is");
    }
    return false;
  }

  // Another thread may have mapped code since this one was last in the kernel.
  bool catch_up(std::uint64_t ip) {
    if (view_.segment(ip) != nullptr) return false;
    for (const Time time : {sideband_time(time_), sideband_time(chunk_->end)}) {
      if (thread_->process->space_at(time).find(ip) == nullptr) continue;
      use_code_of(time);
      return true;
    }
    return false;
  }

  void use_code_of(Time time) {
    image_ = view_.select(*thread_->process, time);
    pt_blk_set_image(decoder_.get(), image_);
  }

  const Recording& recording_;
  const TraceSetup& setup_;
  CodeView view_;
  std::unique_ptr<pt_image, void (*)(pt_image*)> calls_only_{pt_image_alloc(nullptr),
                                                             pt_image_free};
  StepWriter out_;

  const Chunk* chunk_ = nullptr;
  bool wants_addresses_ = false;
  std::vector<std::uint8_t> buffer_;    // The chunk, in which preambles overwrite what is decoded.
  std::vector<std::uint8_t> original_;  // The same untouched, once the scanner needs it.
  std::unique_ptr<pt_block_decoder, void (*)(pt_block_decoder*)> decoder_{nullptr,
                                                                          pt_blk_free_decoder};
  std::optional<PacketScanner> scanner_;
  std::vector<Time> stamps_;  // The chunk's timestamps, if the trace does not keep time.
  int status_after_resuming_ = 0;

  const Thread* thread_ = nullptr;
  pt_image* image_ = nullptr;
  Site site_;
  Branch branch_;
  std::uint64_t last_ip_ = 0;
  std::uint64_t next_ip_ = 0;           // Zero unless an event has told it.
  std::vector<std::uint64_t> returns_;  // The return addresses that the CPU may remember.
  std::optional<Gap::Reason> lost_;     // A gap that is owed to whichever thread runs next.
  bool aborted_ = false;
  std::uint64_t tsc_ = 0;
  Time time_ = 0;
};

}  // namespace

std::unique_ptr<ChunkDecoder> ChunkDecoder::create(const Recording& recording,
                                                   const SymbolIndex& symbols,
                                                   RoutineTable& routines) {
  return std::make_unique<BlockChunkDecoder>(recording, symbols, routines);
}

}  // namespace itrace::decode
