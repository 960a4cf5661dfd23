#include "lib/arch/x86/frame_shape.h"

#include <span>
#include <unordered_set>
#include <utility>

#include "lib/arch/x86/decoded.h"

namespace itrace::x86 {
namespace {

// Cryptographic code has unrolled loops of thousands.
constexpr std::size_t kMostInstructions = 20000;
constexpr std::size_t kMostLoads = 3;
constexpr std::size_t kMostStores = 64;
constexpr std::size_t kMostPaths = 256;

// Registers are in the order of their encoding.
constexpr std::size_t kSp = 4;
constexpr std::size_t kBp = 5;
constexpr std::array<unsigned, 16> kDwarfNumbers{0, 2, 1,  3,  7,  6,  4,  5,
                                                 8, 9, 10, 11, 12, 13, 14, 15};
constexpr std::array<std::size_t, 6> kPreserved64{3, 5, 12, 13, 14, 15};
constexpr std::array<std::size_t, 4> kPreserved32{3, 5, 6, 7};

using Value = std::optional<Term>;

Value plus(Value value, std::int64_t more) {
  if (value) value->offsets.back() += more;
  return value;
}

// Runs instructions on values that are known only in terms of the registers at its start.
class Machine {
 public:
  explicit Machine(bool is_64_bit) : word_(is_64_bit ? 8 : 4) {
    for (std::size_t index = 0; index < registers_.size(); ++index)
      registers_[index] = initial(index);
  }

  Term initial(std::size_t index) const {
    return {word_ == 8 ? kDwarfNumbers.at(index) : static_cast<unsigned>(index)};
  }
  std::span<const std::size_t> preserved() const {
    return word_ == 8 ? std::span<const std::size_t>{kPreserved64} : kPreserved32;
  }
  const Value& operator[](std::size_t index) const { return registers_.at(index); }
  // Where that value has been stored.
  Value place_of(const Term& value) const {
    for (const auto& [address, stored] : stores_) {
      if (stored == value) return address;
    }
    return std::nullopt;
  }

  void run(const Decoded& next) {
    const ZydisDecodedOperand& first = next.operands[0];
    const ZydisDecodedOperand& second = next.operands[1];
    const bool adds = next.is(ZYDIS_MNEMONIC_ADD);
    if (next.is(ZYDIS_MNEMONIC_PUSH) || next.is(ZYDIS_MNEMONIC_PUSHFQ)) {
      const Value value = next.is(ZYDIS_MNEMONIC_PUSH) ? get(first) : std::nullopt;
      registers_[kSp] = plus(registers_[kSp], -word_);
      store(registers_[kSp], value);
    } else if (next.is(ZYDIS_MNEMONIC_POP)) {
      set(first, pop());
    } else if (next.is(ZYDIS_MNEMONIC_LEAVE)) {
      registers_[kSp] = registers_[kBp];
      registers_[kBp] = pop();
    } else if (next.is(ZYDIS_MNEMONIC_MOV)) {
      set(first, get(second));
    } else if (next.is(ZYDIS_MNEMONIC_LEA)) {
      set(first, address_of(second));
    } else if ((adds || next.is(ZYDIS_MNEMONIC_SUB)) &&
               second.type == ZYDIS_OPERAND_TYPE_IMMEDIATE) {
      set(first, plus(get(first), adds ? second.imm.value.s : -second.imm.value.s));
    } else if (next.is(ZYDIS_MNEMONIC_CALL)) {
      const auto kept = preserved();
      for (std::size_t index = 0; index < registers_.size(); ++index) {
        if (index != kSp && std::count(kept.begin(), kept.end(), index) == 0)
          registers_[index].reset();
      }
    } else {
      for (const auto& operand : std::span{next.operands}.first(next.instruction.operand_count)) {
        if (is_written(operand)) set(operand, std::nullopt);
      }
    }
  }

 private:
  Value address_of(const ZydisDecodedOperand& operand) const {
    const auto base = general(operand.mem.base);
    if (!base || operand.mem.index != ZYDIS_REGISTER_NONE) return std::nullopt;
    return plus(registers_[*base], operand.mem.disp.value);
  }

  Value load(Value address) const {
    for (auto entry = stores_.rbegin(); entry != stores_.rend(); ++entry) {
      if (entry->first == address) return entry->second;
    }
    if (!address || address->offsets.size() > kMostLoads) return std::nullopt;
    address->offsets.push_back(0);
    return address;
  }

  void store(const Value& address, const Value& value) {
    if (!address) return;
    std::erase_if(stores_, [&](const auto& entry) { return entry.first == *address; });
    if (stores_.size() < kMostStores) stores_.emplace_back(*address, value);
  }

  Value pop() { return load(std::exchange(registers_[kSp], plus(registers_[kSp], word_))); }

  Value get(const ZydisDecodedOperand& operand) const {
    if (operand.size != 8 * word_) return std::nullopt;
    if (operand.type == ZYDIS_OPERAND_TYPE_MEMORY) return load(address_of(operand));
    const auto index = general(operand);
    return index ? registers_[*index] : std::nullopt;
  }

  void set(const ZydisDecodedOperand& operand, Value value) {
    if (operand.size != 8 * word_) value.reset();
    if (operand.type == ZYDIS_OPERAND_TYPE_MEMORY) return store(address_of(operand), value);
    const auto index = general(operand);
    if (index) registers_[*index] = std::move(value);
  }

  std::int64_t word_;
  std::array<Value, kDwarfNumbers.size()> registers_;
  std::vector<std::pair<Term, Value>> stores_;
};

bool stops(const Decoded& next) {
  return next.is(ZYDIS_MNEMONIC_RET) || next.is(ZYDIS_MNEMONIC_HLT) ||
         next.is(ZYDIS_MNEMONIC_UD2) || next.is(ZYDIS_MNEMONIC_INT3);
}

// Shows `judge` each instruction that can be reached, once, until that gives a shape.
template <typename Judge>
std::optional<FrameShape> explore(const Code& code, std::uint64_t start, const Judge& judge) {
  std::vector<std::pair<std::uint64_t, Machine>> paths{{start, Machine{code.is_64_bit}}};
  std::unordered_set<std::uint64_t> seen;
  while (!paths.empty() && seen.size() < kMostInstructions) {
    auto [address, machine] = std::move(paths.back());
    paths.pop_back();
    while (seen.size() < kMostInstructions && seen.insert(address).second) {
      const auto next = decode(code.from(address), code.is_64_bit);
      if (!next) break;
      if (auto shape = judge(address, *next, machine)) return shape;
      if (stops(*next)) break;
      machine.run(*next);
      if (next->is_jump() && next->operands[0].type == ZYDIS_OPERAND_TYPE_IMMEDIATE &&
          paths.size() < kMostPaths)
        paths.emplace_back(next->target(next->operands[0], address), machine);
      address += next->instruction.length;
      // Past its end lies another function, and so the last call does not return.
      if (next->is(ZYDIS_MNEMONIC_JMP) || (address == code.end && next->is(ZYDIS_MNEMONIC_CALL)))
        break;
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<FrameShape> shape_by_epilogue(const Code& code, std::uint64_t address) {
  if (address == code.end) return std::nullopt;
  return explore(code, address,
                 [](std::uint64_t /*at*/, const Decoded& next,
                    const Machine& machine) -> std::optional<FrameShape> {
                   const ZydisDecodedOperand* slot =
                       next.is(ZYDIS_MNEMONIC_JMP) ? next.memory() : nullptr;
                   const bool leaves = next.is(ZYDIS_MNEMONIC_RET) ||
                                       (slot != nullptr && slot->mem.base == ZYDIS_REGISTER_RIP);
                   const Value& sp = machine[kSp];
                   if (!leaves || !sp) return std::nullopt;
                   FrameShape shape{*sp, {}};
                   for (const std::size_t index : machine.preserved()) {
                     if (const Value& value = machine[index])
                       shape.restored.emplace_back(machine.initial(index).number, *value);
                   }
                   return shape;
                 });
}

std::optional<FrameShape> shape_by_prologue(const Code& code, std::uint64_t address) {
  if (code.start == 0) return std::nullopt;
  const auto shape_of = [](const Machine& machine) -> std::optional<FrameShape> {
    const auto from_entry = [&](const Value& value) {
      return value && value->number == machine.initial(kSp).number && value->offsets.size() == 1
                 ? std::optional{value->offsets[0]}
                 : std::nullopt;
    };
    for (const std::size_t base : {kSp, kBp}) {
      const auto depth = from_entry(machine[base]);
      if (!depth) continue;
      const unsigned number = machine.initial(base).number;
      FrameShape shape{{number, {-*depth}}, {}};
      for (const std::size_t index : machine.preserved()) {
        if (const auto place = from_entry(machine.place_of(machine.initial(index))))
          shape.restored.emplace_back(machine.initial(index).number,
                                      Term{number, {*place - *depth, 0}});
      }
      return shape;
    }
    return std::nullopt;
  };
  return explore(code, code.start,
                 [&](std::uint64_t at, const Decoded& next, const Machine& machine) {
                   const bool returns_there =
                       next.is(ZYDIS_MNEMONIC_CALL) && at + next.instruction.length == address;
                   return at == address || returns_there ? shape_of(machine) : std::nullopt;
                 });
}

FramePointer frame_pointer_of(Bytes code) {
  FramePointer found;
  std::uint64_t depth = 0;
  bool in_prologue = true;
  while (!code.empty()) {
    const auto decoded = decode(code);
    if (!decoded) return found;
    code = code.subspan(decoded->instruction.length);
    const ZydisDecodedOperand& first = decoded->operands[0];
    const ZydisDecodedOperand& second = decoded->operands[1];
    if (decoded->is_jump() || decoded->is(ZYDIS_MNEMONIC_CALL) || decoded->is(ZYDIS_MNEMONIC_RET)) {
      if (!found.is_kept) return found;
      in_prologue = false;
    } else if (!found.is_kept) {
      found.is_kept =
          decoded->is(ZYDIS_MNEMONIC_MOV) && general(first) == kBp && general(second) == kSp;
    } else if (in_prologue && decoded->is(ZYDIS_MNEMONIC_PUSH)) {
      depth += sizeof(std::uint64_t);
    } else if (in_prologue && general(first) == kSp &&
               second.type == ZYDIS_OPERAND_TYPE_IMMEDIATE &&
               (decoded->is(ZYDIS_MNEMONIC_SUB) || decoded->is(ZYDIS_MNEMONIC_ADD))) {
      depth += decoded->is(ZYDIS_MNEMONIC_SUB) ? second.imm.value.u : -second.imm.value.u;
    } else if (!decoded->is(ZYDIS_MNEMONIC_LEAVE) &&
               std::ranges::any_of(
                   std::span{decoded->operands}.first(decoded->instruction.operand_count),
                   [](const auto& each) { return is_written(each) && general(each) == kSp; })) {
      return found;
    }
  }
  if (found.is_kept) found.depth = depth;
  return found;
}

std::vector<std::uint64_t> likely_starts(const Code& code, std::uint64_t address) {
  constexpr std::uint64_t kAlignment = 16;
  constexpr std::uint64_t kFarthest = 512;
  std::vector<std::uint64_t> starts;
  for (std::uint64_t at = (address - 1) / kAlignment * kAlignment; address - at < kFarthest;
       at -= kAlignment) {
    const auto first = decode(code.from(at), code.is_64_bit);
    if (first && (first->is(ZYDIS_MNEMONIC_PUSH, ZYDIS_OPERAND_TYPE_REGISTER) ||
                  first->is(ZYDIS_MNEMONIC_ENDBR64) ||
                  (first->is(ZYDIS_MNEMONIC_SUB, ZYDIS_OPERAND_TYPE_REGISTER) &&
                   first->operands[0].reg.value == ZYDIS_REGISTER_RSP)))
      starts.push_back(at);
  }
  return starts;
}

bool ends_thread(const Code& code, std::uint64_t address) {
  constexpr int kLongest = 6;
  for (int count = 0; count < kLongest; ++count) {
    const auto next = decode(code.from(address), code.is_64_bit);
    if (!next || next->is_jump() || next->is(ZYDIS_MNEMONIC_CALL)) break;
    if (stops(*next)) return next->is(ZYDIS_MNEMONIC_HLT);
    address += next->instruction.length;
  }
  return false;
}

std::optional<std::int64_t> signal_return(Bytes code, bool is_64_bit) {
  using namespace std::string_view_literals;
  const std::string_view text = text_of(code);
  if (is_64_bit && (text.starts_with("\x48\xc7\xc0\x0f\0\0\0\x0f\x05"sv) ||
                    text.starts_with("\xb8\x0f\0\0\0\x0f\x05"sv)))
    return 40;
  if (!is_64_bit && text.starts_with("\x58\xb8\x77\0\0\0\xcd\x80"sv)) return 20;
  if (!is_64_bit && text.starts_with("\xb8\xad\0\0\0\xcd\x80"sv)) return 176;
  return std::nullopt;
}

}  // namespace itrace::x86
