#include "lib/unwind/machine_state.h"
#include "lib/arch/x86/registers.h"

#include <asm/perf_regs.h>
#include <dwarf.h>
#include <linux/perf_event.h>

#include <bit>
#include <span>
#include "itrace/v1/details.pb.h"

namespace itrace::decode {
namespace {

using Value = std::optional<std::uint64_t>;

constexpr std::uint64_t kRedZone = 128;

Value binary_operation(std::uint8_t code, std::uint64_t a, std::uint64_t b) {
  const auto order = static_cast<std::int64_t>(a) <=> static_cast<std::int64_t>(b);
  switch (code) {
    case DW_OP_plus:
      return a + b;
    case DW_OP_minus:
      return a - b;
    case DW_OP_mul:
      return a * b;
    case DW_OP_and:
      return a & b;
    case DW_OP_or:
      return a | b;
    case DW_OP_xor:
      return a ^ b;
    case DW_OP_shl:
      return b < 64 ? a << b : 0;
    case DW_OP_shr:
      return b < 64 ? a >> b : 0;
    case DW_OP_eq:
      return a == b;
    case DW_OP_ne:
      return a != b;
    case DW_OP_lt:
      return std::is_lt(order);
    case DW_OP_le:
      return std::is_lteq(order);
    case DW_OP_gt:
      return std::is_gt(order);
    case DW_OP_ge:
      return std::is_gteq(order);
    default:
      return std::nullopt;
  }
}

// An unknown operand, or one too many or too few, makes the result unknown.
class Operands {
 public:
  void push(Value value) {
    if (!value || size_ == values_.size()) {
      failed_ = true;
      return;
    }
    values_[size_++] = *value;
  }
  std::uint64_t pop() {
    failed_ |= size_ == 0;
    return size_ == 0 ? 0 : values_[--size_];
  }
  Value result() {
    const std::uint64_t top = pop();
    return failed_ ? std::nullopt : Value{top};
  }

 private:
  std::array<std::uint64_t, 16> values_{};
  std::size_t size_ = 0;
  bool failed_ = false;
};

}  // namespace

Value user_register(const Sample& sample, unsigned number) {
  const std::uint64_t mask = sample.event->register_mask;
  const std::uint64_t bit = std::uint64_t{1} << number;
  const std::size_t offset = 8 * static_cast<std::size_t>(std::popcount(mask & (bit - 1)));
  if ((mask & bit) == 0 || offset + 8 > sample.user_registers.size()) return std::nullopt;
  return load<std::uint64_t>(sample.user_registers, offset);
}

std::optional<MachineState> MachineState::of(const Sample& sample) {
  MachineState state;
  std::span<const unsigned> numbers = kRegisters64;
  if (sample.register_abi == PERF_SAMPLE_REGS_ABI_32) {
    numbers = kRegisters32;
    state.word_ = 4;
    state.sp_ = 4;
    state.bp_ = 5;
  }
  for (std::size_t index = 0; index < numbers.size(); ++index) {
    state.registers_[index] = user_register(sample, numbers[index]);
  }
  const Value ip = state.get(numbers.size() - 1);
  const Value sp = state.get(state.sp_);
  if (!ip || !sp) return std::nullopt;
  state.ip_ = *ip;
  state.stack_start_ = *sp;
  state.stack_ = sample.user_stack;
  if (sample.is_last) state.memory_ = &sample.thread->process->memory;
  return state;
}

std::optional<MachineState> MachineState::of_goroutine(const Sample& sample) {
  if (sample.runtime == nullptr || sample.runtime->sp() == 0) return std::nullopt;
  MachineState state;
  state.ip_ = sample.runtime->ip();
  state.registers_[state.sp_] = state.stack_start_ = sample.runtime->sp();
  state.stack_ = bytes_of(sample.runtime->stack());
  if (sample.is_last) state.memory_ = &sample.thread->process->memory;
  return state;
}

Value MachineState::get(std::uint64_t number) const {
  return number < registers_.size() ? registers_[number] : std::nullopt;
}

Value MachineState::read(std::uint64_t address) const {
  const std::uint64_t offset = address - stack_start_;
  Bytes found = offset < stack_.size() ? stack_.subspan(offset) : Bytes{};
  if (found.size() < word_ && memory_ != nullptr) found = memory_->from(address);
  if (found.size() < word_) return std::nullopt;
  return word_ == 8 ? load<std::uint64_t>(found, 0) : load<std::uint32_t>(found, 0);
}

// Covers the operations of PLTs, signal frames and realigned stacks. None of them branches.
Value MachineState::evaluate(const std::vector<DwarfOp>& expression, Value base) const {
  const auto plus = [](Value value, std::uint64_t more) { return value ? *value + more : value; };
  Operands operands;
  for (const DwarfOp& op : expression) {
    if (op.code >= DW_OP_lit0 && op.code <= DW_OP_lit31) {
      operands.push(op.code - DW_OP_lit0);
    } else if (op.code >= DW_OP_breg0 && op.code <= DW_OP_breg31) {
      operands.push(plus(get(op.code - DW_OP_breg0), op.first));
    } else if (op.code >= DW_OP_const1u && op.code <= DW_OP_consts) {
      operands.push(op.first);
    } else if (op.code == DW_OP_bregx) {
      operands.push(plus(get(op.first), op.second));
    } else if (op.code == DW_OP_call_frame_cfa) {
      operands.push(base);
    } else if (op.code == DW_OP_plus_uconst) {
      operands.push(operands.pop() + op.first);
    } else if (op.code == DW_OP_deref) {
      operands.push(read(operands.pop()));
    } else if (op.code == DW_OP_drop) {
      operands.pop();
    } else if (op.code == DW_OP_dup) {
      const std::uint64_t top = operands.pop();
      operands.push(top);
      operands.push(top);
    } else if (op.code != DW_OP_stack_value && op.code != DW_OP_nop) {
      const std::uint64_t second = operands.pop();
      operands.push(binary_operation(op.code, operands.pop(), second));
    }
  }
  return operands.result();
}

Value MachineState::recover(const FrameRule::Saved& saved, std::uint64_t base) const {
  Value address = base + static_cast<std::uint64_t>(saved.offset);
  if (!saved.expression.empty()) {
    const DwarfOp& last = saved.expression.back();
    if (last.code == DW_OP_regx) return get(last.first);
    address = evaluate(saved.expression, base);
    if (!address || last.code == DW_OP_stack_value) return address;
  }
  // In an epilogue, the rules still name the slots of registers that have been popped.
  const bool popped = stack_start_ - *address - 1 < kRedZone;
  return popped ? get(saved.number) : read(*address);
}

bool MachineState::step(const FrameRule& rule) {
  Value base = get(rule.base_register);
  if (base) *base += static_cast<std::uint64_t>(rule.base_offset);
  if (!rule.base_expression.empty()) base = evaluate(rule.base_expression, std::nullopt);
  if (!base) return false;

  auto caller = registers_;
  caller[sp_] = base;
  for (const FrameRule::Saved& saved : rule.saved) caller[saved.number] = recover(saved, *base);
  const Value ip = caller[rule.return_register];
  // Stacks grow down, though a signal handler may have one of its own.
  const bool advances = rule.signal_frame || caller[sp_] > registers_[sp_] ||
                        (caller[sp_] == registers_[sp_] && ip != ip_);
  if (!ip || !advances) return false;
  registers_ = caller;
  ip_ = *ip;
  return true;
}

bool MachineState::step_by_frame_pointer() {
  const Value frame = get(bp_);
  const Value ip = frame && frame >= get(sp_) ? read(*frame + word_) : std::nullopt;
  if (!frame || !ip) return false;
  registers_.fill(std::nullopt);
  registers_[bp_] = read(*frame);
  registers_[sp_] = *frame + word_ + word_;
  ip_ = *ip;
  return true;
}

bool MachineState::step_from_entry() {
  const Value sp = get(sp_);
  const Value ip = sp ? read(*sp) : std::nullopt;
  if (!sp || !ip) return false;
  registers_[sp_] = *sp + word_;
  ip_ = *ip;
  return true;
}

bool MachineState::keeps_frame_pointer(const FrameRule& rule) const {
  return rule.has_frame_pointer || (rule.base_expression.empty() && rule.base_register == bp_ &&
                                    rule.base_offset == 2L * word_);
}

Bytes MachineState::rest_of_chain(const Sample& sample) const {
  Bytes chain = sample.frame_chain;
  for (Value frame = user_register(sample, PERF_REG_X86_BP);
       frame && chain.size() >= sizeof(std::uint64_t); frame = read(*frame)) {
    if (frame == get(bp_)) return chain;
    chain = chain.subspan(sizeof(std::uint64_t));
  }
  return {};
}

}  // namespace itrace::decode
