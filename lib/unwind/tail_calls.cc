#include "lib/unwind/tail_calls.h"

#include <linux/perf_event.h>

#include <algorithm>

#include "lib/arch/x86/instruction.h"

namespace itrace::decode {
namespace {

constexpr std::size_t kLongestChain = 4;
constexpr std::size_t kLongestFunction = 65536;
constexpr std::size_t kMostFunctions = 64;
// Those further out are seldom read, and recursion can make thousands.
constexpr std::size_t kMostCallers = 256;

// Finds the jumps between one call and the function that is on the stack in its place.
class Bridge {
 public:
  Bridge(const StackFrame& callee, const Sample& sample, const SymbolIndex& symbols)
      : callee_(callee),
        process_(*sample.thread->process),
        space_(process_.space_at(sample.time)),
        symbols_(symbols),
        is_64_bit_(sample.register_abi != PERF_SAMPLE_REGS_ABI_32) {}

  // Innermost first.
  std::vector<StackFrame> from(const StackFrame& caller) {
    constexpr std::size_t kDirectCall = 5;
    const std::uint64_t next = caller.address + 1;
    const Bytes code = symbols_.code(process_, space_, next - kDirectCall);
    const auto target = code.size() >= kDirectCall
                            ? x86::call_before(code.first(kDirectCall), next, is_64_bit_)
                            : std::nullopt;
    StackFrame first = entered_at(target.value_or(0));
    if (first.function == nullptr || is_callee(first) ||
        first.function->kind == Function::Kind::kPltStub)
      return {};
    search(first);
    if (found_.size() == 1) return found_[0];
    // With several ways or none, only the first function is certain.
    first.place_known = false;
    return leaves_by_jump_ ? std::vector{first} : std::vector<StackFrame>{};
  }

 private:
  StackFrame frame_at(std::uint64_t address) const {
    StackFrame frame = StackFrame::at(address, symbols_.user(process_, space_, address));
    frame.tail_call = true;
    if (frame.place.is_made) frame.function = nullptr;
    return frame;
  }

  // It has no function unless one starts there. A stub leads on into the callee's file.
  StackFrame entered_at(std::uint64_t address) const {
    const StackFrame frame = frame_at(address);
    if (frame.function == nullptr || frame.function->start != frame.place.position) return {};
    if (frame.function->kind != Function::Kind::kPltStub) return frame;
    const auto position = callee_.place.symbols->position_of(plain(frame));
    return position ? frame_at(callee_.address - callee_.place.position + *position) : frame;
  }

  static std::string_view plain(const StackFrame& frame) {
    const std::string_view symbol = frame.function->symbol();
    return without_cold(symbol.substr(0, symbol.find('@')));
  }

  bool is_callee(const StackFrame& frame) const {
    return frame.function == callee_.function || plain(frame) == plain(callee_);
  }

  void search(const StackFrame& function) {
    if (++searched_ > kMostFunctions) return;
    const Bytes code = symbols_.code(process_, space_, function.address);
    const std::size_t size =
        std::min({code.size(), function.function->end - function.place.position, kLongestFunction});
    for (const x86::Jump& jump : x86::jumps_out(code.first(size), function.address, is_64_bit_)) {
      const StackFrame site = frame_at(jump.address);
      // A jump with a frame still on the stack goes to another part of the same function.
      const FrameRule* rule =
          site.function != nullptr ? site.place.symbols->frame_rule(site.place.position) : nullptr;
      if (rule != nullptr && rule->base_offset != (is_64_bit_ ? 8 : 4)) continue;
      const StackFrame next = entered_at(jump.target);
      leaves_by_jump_ |= path_.empty();
      if (next.function == nullptr) continue;
      path_.push_back(site);
      if (is_callee(next)) {
        found_.emplace_back(path_.rbegin(), path_.rend());
      } else if (path_.size() < kLongestChain && next.function->kind != Function::Kind::kPltStub) {
        search(next);
      }
      path_.pop_back();
    }
  }

  const StackFrame& callee_;
  const Process& process_;
  AddressSpace space_;
  const SymbolIndex& symbols_;
  bool is_64_bit_;
  std::vector<StackFrame> path_;
  std::vector<std::vector<StackFrame>> found_;
  bool leaves_by_jump_ = false;
  std::size_t searched_ = 0;
};

}  // namespace

std::vector<StackFrame> with_tail_calls(const std::vector<StackFrame>& frames, const Sample& sample,
                                        const SymbolIndex& symbols) {
  std::vector<StackFrame> all;
  for (std::size_t index = 0; index < frames.size(); ++index) {
    const StackFrame& callee = all.emplace_back(frames[index]);
    if (index + 1 == frames.size() || index >= kMostCallers || callee.kernel ||
        callee.signal_frame || callee.function == nullptr || callee.place.is_made ||
        callee.named != nullptr || frames[index + 1].signal_frame)
      continue;
    for (StackFrame between : Bridge{callee, sample, symbols}.from(frames[index + 1])) {
      between.interpreter =
          frames[index + 1].interpreter && between.file() == frames[index + 1].file();
      all.push_back(between);
    }
  }
  return all;
}

}  // namespace itrace::decode
