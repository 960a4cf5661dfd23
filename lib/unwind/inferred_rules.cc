#include "lib/unwind/inferred_rules.h"

#include <dwarf.h>

#include <array>

namespace itrace::decode {
namespace {

std::vector<DwarfOp> expression_of(const x86::Term& term) {
  std::vector<DwarfOp> ops;
  for (const std::int64_t offset : term.offsets) {
    const auto addend = static_cast<std::uint64_t>(offset);
    if (ops.empty()) {
      ops.push_back({DW_OP_bregx, term.number, addend});
    } else {
      ops.insert(ops.end(), {{DW_OP_deref}, {DW_OP_plus_uconst, addend}});
    }
  }
  return ops;
}

FrameRule rule_of(const x86::FrameShape& shape, bool is_64_bit) {
  const std::int64_t word = is_64_bit ? 8 : 4;
  FrameRule rule;
  rule.return_register = is_64_bit ? 16 : 8;
  rule.base_expression = expression_of(shape.return_slot);
  rule.base_expression.push_back({DW_OP_plus_uconst, static_cast<std::uint64_t>(word)});
  rule.saved.push_back({rule.return_register, -word, {}});
  for (const auto& [number, value] : shape.restored) {
    rule.saved.push_back({number, 0, expression_of(value)});
    rule.saved.back().expression.push_back({DW_OP_stack_value});
  }
  return rule;
}

// The stack pointer is at the kernel's ucontext_t.
FrameRule signal_rule() {
  constexpr std::array<unsigned, kDwarfRegisters> kOrder{8, 9, 10, 11, 12, 13, 14, 15, 5,
                                                         4, 6, 3,  1,  0,  2,  7,  16};
  FrameRule rule;
  rule.base_register = 7;
  rule.base_offset = 40;
  rule.return_register = 16;
  rule.signal_frame = true;
  for (const unsigned number : kOrder)
    rule.saved.push_back({number, 8 * std::ssize(rule.saved), {}});
  return rule;
}

}  // namespace

std::vector<FrameRule> infer_rules(const x86::Code& code, std::uint64_t address,
                                   bool is_return_address) {
  if (code.is_64_bit && x86::is_signal_return(code.from(address))) return {signal_rule()};
  std::vector<FrameRule> rules;
  if (is_return_address && x86::ends_thread(code, address)) {
    rules.emplace_back().outermost = true;
    return rules;
  }
  for (const auto& shape :
       {x86::shape_by_epilogue(code, address), x86::shape_by_prologue(code, address)}) {
    if (shape) rules.push_back(rule_of(*shape, code.is_64_bit));
  }
  if (code.start != 0) return rules;
  for (x86::Code guess = code; const std::uint64_t start : x86::likely_starts(code, address)) {
    guess.start = start;
    if (const auto shape = x86::shape_by_prologue(guess, address))
      rules.push_back(rule_of(*shape, code.is_64_bit));
  }
  return rules;
}

}  // namespace itrace::decode
