#include "lib/pt/chunk_decoder.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "lib/arch/x86/frame_shape.h"
#include "lib/base/text.h"
#include "lib/pt/attribution.h"
#include "lib/pt/block_graph.h"
#include "lib/pt/packet_reader.h"
#include "lib/pt/step_writer.h"

namespace itrace::decode {
namespace {

using Kind = Step::Kind;
using Event = PacketReader::Event;

// Bounds on one chunk's output, far above what 64 KiB of real trace gives.
constexpr std::size_t kMaxSteps = 1 << 21;
constexpr std::uint32_t kMaxInstructions = 1 << 25;
// So many direct branches for one packet are an endless loop.
constexpr unsigned kPatience = 4096;
constexpr const char* kMisfit = "the packets do not fit the code";
constexpr const char* kMisplaced = "an entry to the kernel or a PSB does not fit the code";

// The last 64 calls, whose returns the CPU tells with one bit. It remembers them even if another
// thread has run since.
struct Returns {
  static constexpr unsigned kSize = 64;

  void push(Block& call) {
    entries[++top % kSize] = {&call, call.end};
    depth += depth < kSize ? 1 : 0;
  }

  struct Entry {
    Block* call = nullptr;  // Null if the mappings have changed.
    std::uint64_t address = 0;
  };
  std::array<Entry, kSize> entries;
  unsigned top = 0;
  unsigned depth = 0;
};

class GraphWalker final : public ChunkDecoder {
 public:
  GraphWalker(const Recording& recording, const SymbolIndex& symbols, RoutineTable& routines)
      : recording_(recording), graph_(recording, symbols, routines) {}

  DecodedChunk decode(const Chunk& chunk, FlowOptions::Detail detail) override {
    start(chunk, detail);
    if (chunk.follows_loss) lost_ = Gap::Reason::kNotRecorded;
    attribute();
    for (Event event = next_event(); event != Event::kEnd; event = next_event()) {
      if (at_ == nullptr) {
        await_start(event);
      } else {
        follow(event);
      }
      if (out_.instructions() > kMaxInstructions || out_.size() > kMaxSteps) {
        damaged("too much between two PSBs");
        break;
      }
    }
    if (chunk.too_long) gap(Gap::Reason::kDamaged, "no PSB for over 4 MiB");
    if (lost_ && thread_->tid != 0) gap_for_loss();
    pause();
    return out_.take(chunk.timed);
  }

 private:
  enum class Idle : std::uint8_t {
    kDisabled,
    kOverflowed,
    kLost,  // The thread runs, but cannot be followed or is not wanted.
  };

  void start(const Chunk& chunk, FlowOptions::Detail detail) {
    wants_steps_ = detail != FlowOptions::Detail::kCounts;
    wants_addresses_ = detail == FlowOptions::Detail::kInstructions;
    buffer_.clear();
    for (const Bytes part : chunk.parts) buffer_.insert(buffer_.end(), part.begin(), part.end());
    packets_.emplace(recording_.trace_setup, buffer_);
    attribution_.emplace(recording_, chunk, buffer_);
    graph_.trim();
    returns_.depth = 0;
    at_ = last_ = nullptr;
    held_.reset();
    lost_.reset();
    blamed_ = overflowed_ = nullptr;
    idle_ = Idle::kDisabled;
    time_ = chunk.start;
    told_tsc_ = tsc_ = last_ip_ = 0;
    was_in_kernel_ = false;
  }

  Event next_event() { return held_ ? *std::exchange(held_, std::nullopt) : packets_->next(); }

  // Not every branch will do for a start: a CPU may defer its packet past later ones.
  void await_start(Event event) {
    const bool overflowed = idle_ == Idle::kOverflowed;
    const bool from_kernel = was_in_kernel_;
    if (event != Event::kBits) was_in_kernel_ = in_kernel(packets_->ip());
    switch (event) {
      case Event::kEnable:
      case Event::kSync:
        return begin(event == Event::kEnable);
      case Event::kOverflow:
        return overflow();
      case Event::kPass:
        if (overflowed) begin(true);
        return;
      case Event::kTarget:
      case Event::kInterrupt:
      case Event::kAbort:
        // Erratum SKD010: the FUP after an overflow may be dropped.
        if (overflowed || (from_kernel && !was_in_kernel_)) return begin(true);
        break;
      case Event::kDamaged:
        if (idle_ != Idle::kLost) damaged(packets_->damage());
        return;
      default:
        break;
    }
    if (idle_ == Idle::kDisabled) damaged("a branch while tracing is off");
  }

  void begin(bool is_entry) {
    const std::uint64_t ip = packets_->ip();
    const bool was_lost = std::exchange(idle_, Idle::kLost) == Idle::kLost;
    read_clock();
    const bool wanted = is_entry ? attribute_entry(ip) : attribute();
    if (std::exchange(overflowed_, nullptr) == thread_) lost_.reset();
    if (!wanted) return;
    Block& block = find(ip);
    // One gap stands for all of a thread's returns to code that is missing.
    if (was_lost && block.exit == Exit::kNoCode && blamed_ == thread_) return;
    blamed_ = nullptr;
    at_ = &block;
  }

  void follow(Event event) {
    patience_ = kPatience;
    switch (event) {
      case Event::kBits:
        if (wants_addresses_ || in_kernel(at_->ip) || !out_.is_open()) return take_bits(bits());
        return wants_steps_ ? race<true>() : race<false>();
      case Event::kTarget:
        return take_target();
      case Event::kDisable:
        return disable();
      case Event::kPause:
        if (!run_to(packets_->from())) return;
        read_clock();
        return pause();
      case Event::kAbort:
      case Event::kInterrupt:
        return interrupt(event == Event::kAbort);
      case Event::kPass:
      case Event::kSync:
        if (!run_to(packets_->ip())) return;
        read_clock();
        if (!out_.is_open()) begin(false);
        return;
      case Event::kOverflow:
        return overflow();
      case Event::kEnable:
        // Erratum APL12: a FUP may follow an overflow though tracing is off.
        if (out_.is_open()) damaged("tracing begins twice");
        at_ = nullptr;
        return begin(true);
      default:
        return damaged(packets_->damage());
    }
  }

  // Left-aligned, with a one behind the last.
  static constexpr std::uint64_t kNoBits = std::uint64_t{1} << 63;
  std::uint64_t bits() const {
    const std::uint64_t given = packets_->bits();
    return (given << 1 | 1) << std::countl_zero(given);
  }

  // The same as take_bits() and take_target(), for the blocks that are already linked. Nearly all
  // time is spent here, so it keeps its state in registers, and leaves whatever is rare to those.
  template <bool kSteps>
  void race() {
    PacketReader& packets = *packets_;
    Block* block = at_;
    Block* last = nullptr;
    std::uint64_t left = bits();
    std::uint32_t count = 0;
    unsigned patience = kPatience;
    bool has_target = false;
    for (;;) {
      Block* next = nullptr;
      const Exit exit = block->exit;
      if (exit == Exit::kConditional) {
        next = block->next[left >> 63];
        if (next == nullptr || has_target) break;
        left <<= 1;
      } else if (block->is_direct()) {
        next = block->next[1];
        if (next == nullptr || patience == 1) break;
        --patience;
        if (exit == Exit::kCall) returns_.push(*block);
      } else if (has_target) {
        if (exit > Exit::kIndirectJump) break;
        next = &graph_.at(packets.ip(), packets.mode());
        if (next->count == 0 || in_kernel(next->ip)) break;
        if (exit == Exit::kIndirectCall) returns_.push(*block);
        has_target = false;
      } else {
        const Block* call = returns_.entries[returns_.top % Returns::kSize].call;
        if (exit != Exit::kReturn || left < kNoBits || returns_.depth == 0 || call == nullptr ||
            call->mode != block->mode || (next = call->next[0]) == nullptr)
          break;
        --returns_.top;
        --returns_.depth;
        left <<= 1;
      }
      count += block->count;
      if constexpr (kSteps) {
        if (!block->is_direct()) told_tsc_ = packets.tsc();
        if (next->routine == nullptr) graph_.name(*next);
        if (next->routine != block->last_routine ||
            (exit != Exit::kConditional && exit != Exit::kJump)) {
          out_.count(std::exchange(count, 0));
          add_step(*block, *next);
        }
      }
      last = std::exchange(block, next);
      if (left != kNoBits || has_target) continue;

      if (count > kMaxInstructions || out_.size() > kMaxSteps) break;
      const Event event = packets.next();
      patience = kPatience;
      if (event == Event::kBits) {
        left = bits();
      } else if (event == Event::kTarget) {
        has_target = true;
      } else {
        held_ = event;
        break;
      }
    }
    out_.count(count);
    at_ = block;
    if (last != nullptr) last_ip_ = (last_ = last)->last_ip();
    patience_ = patience;
    if (has_target) return take_target();
    take_bits(left);
  }

  void take_bits(std::uint64_t left) {
    while (left != kNoBits) {
      Block* const block = run_to_branch();
      if (block == nullptr) return;
      told_tsc_ = packets_->tsc();
      if (block->exit == Exit::kConditional) {
        arrive(*block, successor(*block, left >> 63));
        left <<= 1;
      } else if (block->exit == Exit::kReturn) {
        if (!take_return(*block, left >= kNoBits)) return;
        left <<= 1;
      } else if (const Event event = packets_->next(); event == Event::kTarget) {
        // The CPU has deferred this packet until that of the later bits was full.
        leave_by_target(*block);
      } else {
        if (event != Event::kEnd) damaged(kMisfit);
        held_ = event;
        at_ = nullptr;
        return;
      }
      if (at_ == nullptr) return;
    }
  }

  bool take_return(Block& block, bool taken) {
    if (!taken) {
      damaged(kMisfit);
    } else if (returns_.depth == 0) {
      fail(Gap::Reason::kMissingCode,
           fmt::format("the return at {:#x} is from a call that lies in a gap", last_ip_));
    } else {
      --returns_.depth;
      const Returns::Entry entry = returns_.entries[returns_.top-- % Returns::kSize];
      // A near return stays in its own mode, whichever the call was in.
      arrive(block, entry.call != nullptr && entry.call->mode == block.mode
                        ? successor(*entry.call, 0)
                        : find(entry.address, mode_of(block)));
      return true;
    }
    return false;
  }

  void take_target() {
    Block* const block = run_to_branch();
    if (block == nullptr) return;
    if (block->exit == Exit::kConditional) return damaged(kMisfit);
    leave_by_target(*block);
  }

  void leave_by_target(Block& block) {
    told_tsc_ = packets_->tsc();
    if (block.exit == Exit::kIndirectCall) returns_.push(block);
    arrive(block, find(packets_->ip()));
  }

  // Runs up to and with the next branch that needs a packet. Null after a gap.
  Block* run_to_branch() {
    while (run_block()) {
      if (!at_->is_direct()) return at_;
      if (!take_direct()) break;
    }
    return nullptr;
  }

  bool run_to(std::uint64_t ip) {
    while (at_->ip != ip) {
      if (const std::size_t count = count_before(*at_, ip); count != 0) {
        run(count);
        at_ = &find(ip, mode_of(*at_));
      } else if (!run_block()) {
        return false;
      } else if (!at_->is_direct()) {
        damaged(kMisplaced);
        return false;
      } else if (!take_direct()) {
        return false;
      }
    }
    return true;
  }

  // How many of the block's instructions lie before one at `ip`. Zero if it has none there.
  std::size_t count_before(const Block& block, std::uint64_t ip) const {
    std::uint64_t address = block.ip;
    std::size_t count = 0;
    for (const std::uint8_t length : graph_.lengths(block)) {
      if (address == ip) return count;
      address += length;
      ++count;
    }
    return 0;
  }

  bool run_block() {
    if (at_->exit == Exit::kNoCode) {
      const Segment* segment = at_->segment;
      fail(Gap::Reason::kMissingCode,
           fmt::format("no code at {:#x}{}", at_->ip,
                       segment != nullptr ? " in " + printable(segment->file->path()) : ""));
    } else if (at_->exit == Exit::kBadCode) {
      damaged("it leads to no instruction");
    } else {
      run(at_->count);
    }
    return at_ != nullptr;
  }

  // The first instructions of the block at hand.
  void run(std::size_t count) {
    if (!out_.is_open()) {
      if (lost_) gap_for_loss();
      out_.begin(*thread_, step_to(Kind::kBegin, *at_));
    }
    last_ = at_;
    last_ip_ = at_->last_ip();
    if (wants_addresses_ || count != at_->count) {
      std::uint64_t ip = at_->ip;
      for (const std::uint8_t length : graph_.lengths(*at_).first(count)) {
        if (wants_addresses_) out_.add_address(ip);
        last_ip_ = std::exchange(ip, ip + length);
      }
    }
    out_.count(static_cast<std::uint32_t>(count));
  }

  bool take_direct() {
    if (--patience_ == 0) {
      damaged("an endless loop");
      return false;
    }
    if (at_->exit == Exit::kCall) returns_.push(*at_);
    arrive(*at_, successor(*at_, 1));
    return at_ != nullptr;
  }

  static pt_exec_mode mode_of(const Block& block) { return static_cast<pt_exec_mode>(block.mode); }

  Block& successor(Block& block, std::size_t way) {
    if (block.next[way] != nullptr) return *block.next[way];
    Block& next = find(way != 0 ? block.target : block.end, mode_of(block));
    if (next.segment == block.segment) block.next[way] = &next;
    return next;
  }

  Block& find(std::uint64_t ip) { return find(ip, packets_->mode()); }
  Block& find(std::uint64_t ip, pt_exec_mode mode) {
    Block& block = graph_.at(ip, mode);
    return block.segment == nullptr && catch_up(ip) ? graph_.at(ip, mode) : block;
  }

  void arrive(Block& from, Block& to) {
    at_ = &to;
    const bool kernel = in_kernel(from.ip);
    if (!wants_steps_ && !kernel) return;
    if (from.routine == nullptr) graph_.name(from);
    if (to.routine == nullptr) graph_.name(to);
    // With the kernel traced, threads change without tracing ever stopping.
    if (!add_step(from, to) || !kernel) return;
    read_clock();
    if (&attribution_->owner() == thread_) return;
    stop(to.ip);
    if (!attribute()) lose();
  }

  bool add_step(const Block& from, const Block& to) {
    Kind kind = Kind::kReturn;
    switch (from.exit) {
      case Exit::kCall:
      case Exit::kIndirectCall:
      case Exit::kFarCall:
        kind = Kind::kCall;
        break;
      case Exit::kReturn:
      case Exit::kFarReturn:
        break;
      case Exit::kFall:
        return false;
      default:
        if (to.routine == from.last_routine) return false;
        kind = from.exit == Exit::kConditional ? Kind::kConditionalJump
               : from.exit == Exit::kJump      ? Kind::kJump
                                               : Kind::kIndirectJump;
    }
    if (std::exchange(tsc_, told_tsc_) != told_tsc_)
      time_ = attribution_->time_of(told_tsc_, time_);
    Step& step = out_.add();
    step.time = time_;
    step.from = from.last_ip();
    step.to = to.ip;
    step.routine = to.routine;
    step.kind = kind;
    step.size = from.last_size;
    step.at_entry = to.at_entry;
    return true;
  }

  Step step_to(Kind kind, Block& block) {
    if (block.routine == nullptr) graph_.name(block);
    return {time_, last_ip_, block.ip, block.routine, 0, kind, 0, block.at_entry};
  }

  void disable() {
    const bool has_ip = packets_->has_ip();
    for (;;) {
      if (!run_block()) return;
      if (!at_->is_direct() ||
          (has_ip && at_->exit != Exit::kFall && at_->target == packets_->ip()))
        break;
      if (!take_direct()) return;
    }
    Block& block = *at_;
    if (!has_ip && !block.is_far()) return damaged(kMisplaced);
    const bool returns = block.exit == Exit::kCall || block.exit == Exit::kIndirectCall ||
                         block.exit == Exit::kFarCall;
    if (has_ip && !returns) arrive(block, find(packets_->ip()));
    read_clock();
    const bool ends_handler =
        x86::signal_return(BlockGraph::code(block), block.mode == ptem_64bit).has_value();
    stop(returns  ? block.end
         : has_ip ? packets_->ip()
                  : 0,
         returns ? block.last_size : 0, ends_handler);
    at_ = nullptr;
    idle_ = Idle::kDisabled;
  }

  void interrupt(bool aborted) {
    const std::uint64_t from = packets_->from();
    // Erratum BDM64: the branch before an abort may have been given a wrong target.
    if (aborted && packets_->errata().bdm64 != 0 && !leads_to(from)) at_ = &find(from);
    if (!run_to(from)) return;
    read_clock();
    at_ = &find(packets_->ip());
    if (!out_.is_open()) return;
    last_ip_ = from;
    // An aborted transaction goes back to where it began, as longjmp does.
    Step step = step_to(aborted ? Kind::kIndirectJump : Kind::kInterrupt, *at_);
    step.aborts = aborted;
    out_.add(step);
  }

  bool leads_to(std::uint64_t ip) {
    Block* block = at_;
    for (unsigned left = kPatience; block->ip != ip && count_before(*block, ip) == 0; --left) {
      if (left == 0 || !block->is_direct()) return false;
      block = &successor(*block, 1);
    }
    return true;
  }

  // The thread leaves the trace, and should come back at `ip` if that is known.
  void stop(std::uint64_t ip, std::uint8_t size = 0, bool ends_handler = false) {
    if (!out_.is_open()) return;
    Block& block = at_ != nullptr ? *at_ : *last_;
    if (block.routine == nullptr) graph_.name(block);
    out_.end({time_, last_ip_, ip, block.ip == ip ? block.routine : block.last_routine, 0,
              Kind::kEnd, size, false, ends_handler});
  }

  void pause() {
    stop(at_ != nullptr ? at_->ip : 0);
    at_ = nullptr;
    idle_ = Idle::kDisabled;
  }

  void lose() {
    at_ = nullptr;
    idle_ = Idle::kLost;
    was_in_kernel_ = in_kernel(packets_->ip());
  }

  void overflow() {
    overflowed_ = out_.is_open() ? thread_ : nullptr;
    lost_ = Gap::Reason::kOverflow;
    if (overflowed_ != nullptr) gap_for_loss();
    lost_ = Gap::Reason::kOverflow;
    read_clock();
    attribute();
    at_ = nullptr;
    idle_ = Idle::kOverflowed;
  }

  void gap(Gap::Reason reason, std::string detail) {
    out_.gap(*thread_, time_, reason, std::move(detail));
  }

  void gap_for_loss() {
    const Gap::Reason reason = *std::exchange(lost_, std::nullopt);
    gap(reason, reason == Gap::Reason::kOverflow ? "overflow: the trace has no packets for a while"
                                                 : "not recorded: the trace has a hole");
  }

  void fail(Gap::Reason reason, std::string detail) {
    if (!thread_->process->omitted) gap(reason, std::move(detail));
    blamed_ = thread_;
    returns_.depth = 0;
    lose();
  }

  void damaged(const char* what) {
    fail(Gap::Reason::kDamaged, fmt::format("damaged trace: {}", what));
  }

  void read_clock() {
    attribution_->advance(told_tsc_ = packets_->tsc());
    time_ = std::max(time_, attribution_->now());
  }

  // Finds the thread that runs now, and its code. False if a narrowed snapshot omits it.
  bool attribute() {
    thread_ = &attribution_->owner();
    use_code_of(attribution_->sideband_now());
    return !thread_->process->omitted;
  }

  // The same where a thread comes back from the kernel. False too if it is in doubt which.
  bool attribute_entry(std::uint64_t ip) {
    const std::vector<const Thread*> suspects = attribution_->enter(ip);
    time_ = std::max(time_, attribution_->now());
    if (suspects.empty()) return attribute();
    for (const Thread* thread : suspects) {
      thread_ = thread;
      if (!thread->process->omitted)
        gap(Gap::Reason::kNotRecorded,
            "not recorded: the trace has too few times to tell whose it is");
    }
    return false;
  }

  // Another thread may have mapped code since this one was last in the kernel.
  bool catch_up(std::uint64_t ip) {
    for (const Time time : {attribution_->sideband_now(), attribution_->sideband_end()}) {
      if (thread_->process->space_at(time).find(ip) == nullptr) continue;
      use_code_of(time);
      return true;
    }
    return false;
  }

  void use_code_of(Time time) {
    if (!graph_.select(*thread_->process, time)) return;
    for (Returns::Entry& entry : returns_.entries) entry.call = nullptr;
  }

  const Recording& recording_;

  BlockGraph graph_;
  StepWriter out_;

  bool wants_steps_ = false;
  bool wants_addresses_ = false;
  std::vector<std::uint8_t> buffer_;
  std::optional<PacketReader> packets_;
  std::optional<Event> held_;  // It has been read, but not yet followed.
  std::optional<Attribution> attribution_;

  const Thread* thread_ = nullptr;
  Block* at_ = nullptr;  // The next to run. If it is null, `idle_` says why.
  Idle idle_ = Idle::kDisabled;
  Block* last_ = nullptr;
  std::uint64_t last_ip_ = 0;
  Returns returns_;
  unsigned patience_ = 0;
  bool was_in_kernel_ = false;
  std::optional<Gap::Reason> lost_;     // A gap that is owed to whichever thread runs next,
  const Thread* overflowed_ = nullptr;  // unless that is this one, which has had it.
  const Thread* blamed_ = nullptr;      // It has had a gap, and nothing has run since.
  std::uint64_t told_tsc_ = 0;          // As of the last packet that a branch has used.
  std::uint64_t tsc_ = 0;
  Time time_ = 0;
};

}  // namespace

std::unique_ptr<ChunkDecoder> ChunkDecoder::create(const Recording& recording,
                                                   const SymbolIndex& symbols,
                                                   RoutineTable& routines) {
  return std::make_unique<GraphWalker>(recording, symbols, routines);
}

}  // namespace itrace::decode
