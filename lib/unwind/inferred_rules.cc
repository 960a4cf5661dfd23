#include "lib/unwind/inferred_rules.h"

#include <dwarf.h>

#include <array>
#include <span>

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

// By the order of the kernel's struct sigcontext.
FrameRule signal_rule(std::int64_t offset, bool is_64_bit) {
  constexpr std::array<unsigned, 17> kOrder64{8, 9, 10, 11, 12, 13, 14, 15, 5,
                                              4, 6, 3,  1,  0,  2,  7,  16};
  // 9 stands for those that have no number.
  constexpr std::array<unsigned, 11> kOrder32{7, 6, 5, 4, 3, 2, 1, 0, 9, 9, 8};
  FrameRule rule;
  rule.base_register = is_64_bit ? 7 : 4;
  rule.base_offset = offset;
  rule.return_register = is_64_bit ? 16 : 8;
  rule.signal_frame = true;
  for (const unsigned number : is_64_bit ? std::span<const unsigned>{kOrder64} : kOrder32)
    rule.saved.push_back({number, (is_64_bit ? 8 : 4) * std::ssize(rule.saved), {}});
  return rule;
}

}  // namespace

std::vector<FrameRule> infer_rules(const x86::Code& code, std::uint64_t address,
                                   bool is_return_address) {
  if (const auto offset = x86::signal_return(code.from(address), code.is_64_bit))
    return {signal_rule(*offset, code.is_64_bit)};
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
