#include "lib/arch/x86/instruction.h"

#include <Zydis/Zydis.h>
#include <asm/perf_regs.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>

namespace itrace::x86 {
namespace {

// perf's number for each register from ZYDIS_REGISTER_RAX on.
constexpr std::array<unsigned, 16> kPerfNumbers{
    PERF_REG_X86_AX,  PERF_REG_X86_CX,  PERF_REG_X86_DX,  PERF_REG_X86_BX,
    PERF_REG_X86_SP,  PERF_REG_X86_BP,  PERF_REG_X86_SI,  PERF_REG_X86_DI,
    PERF_REG_X86_R8,  PERF_REG_X86_R9,  PERF_REG_X86_R10, PERF_REG_X86_R11,
    PERF_REG_X86_R12, PERF_REG_X86_R13, PERF_REG_X86_R14, PERF_REG_X86_R15};

struct Decoded {
  ZydisDecodedInstruction instruction;
  std::array<ZydisDecodedOperand, ZYDIS_MAX_OPERAND_COUNT> operands;

  bool is(ZydisMnemonic mnemonic) const { return instruction.mnemonic == mnemonic; }
  bool is(ZydisMnemonic mnemonic, ZydisOperandType first) const {
    return is(mnemonic) && operands[0].type == first;
  }
  // Null if it names none.
  const ZydisDecodedOperand* memory() const {
    const auto* const end = operands.begin() + instruction.operand_count_visible;
    const auto* found = std::find_if(operands.begin(), end, [](const auto& operand) {
      return operand.type == ZYDIS_OPERAND_TYPE_MEMORY;
    });
    return found != end ? found : nullptr;
  }
  std::uint64_t target(const ZydisDecodedOperand& operand, std::uint64_t address) const {
    ZyanU64 result = 0;
    ZydisCalcAbsoluteAddress(&instruction, &operand, address, &result);
    return result;
  }
};

std::optional<Decoded> decode(Bytes code, bool is_64_bit = true) {
  ZydisDecoder decoder;
  ZydisDecoderInit(&decoder, is_64_bit ? ZYDIS_MACHINE_MODE_LONG_64 : ZYDIS_MACHINE_MODE_LEGACY_32,
                   is_64_bit ? ZYDIS_STACK_WIDTH_64 : ZYDIS_STACK_WIDTH_32);
  Decoded decoded{};
  if (!ZYAN_SUCCESS(ZydisDecoderDecodeFull(&decoder, code.data(), code.size(), &decoded.instruction,
                                           decoded.operands.data()))) {
    return std::nullopt;
  }
  return decoded;
}

}  // namespace

std::optional<MemoryOperand> memory_operand(Bytes code, const Registers& registers) {
  const auto decoded = decode(code);
  const ZydisDecodedOperand* found = decoded ? decoded->memory() : nullptr;
  if (!decoded || found == nullptr) return std::nullopt;
  const auto& memory = found->mem;
  const ZydisInstructionCategory category = decoded->instruction.meta.category;
  if (memory.type != ZYDIS_MEMOP_TYPE_MEM || memory.segment == ZYDIS_REGISTER_FS ||
      memory.segment == ZYDIS_REGISTER_GS || category == ZYDIS_CATEGORY_WIDENOP ||
      category == ZYDIS_CATEGORY_PREFETCH) {
    return std::nullopt;
  }

  MemoryOperand operand{static_cast<std::uint64_t>(memory.disp.value), ""};
  bool known = true;
  const auto add = [&](ZydisRegister name, unsigned times) {
    const auto index = static_cast<std::size_t>(name - ZYDIS_REGISTER_RAX);
    const auto value = index < kPerfNumbers.size() ? registers(kPerfNumbers[index]) : std::nullopt;
    known = known && value.has_value();
    operand.address += value.value_or(0) * times;
    return std::string{"%"} + ZydisRegisterGetString(name);
  };
  const bool has_base = memory.base != ZYDIS_REGISTER_NONE;
  std::string names = has_base ? add(memory.base, 1) : "";
  if (memory.index != ZYDIS_REGISTER_NONE) {
    names += fmt::format(",{},{}", add(memory.index, memory.scale), memory.scale);
  }
  if (memory.disp.value != 0 || !has_base) operand.text = fmt::format("{:#x}", memory.disp.value);
  if (!names.empty()) operand.text += "(" + names + ")";
  return known ? std::optional{operand} : std::nullopt;
}

bool only_pushes(Bytes code) {
  const auto decoded = decode(code);
  return decoded && (decoded->is(ZYDIS_MNEMONIC_PUSH, ZYDIS_OPERAND_TYPE_REGISTER) ||
                     decoded->is(ZYDIS_MNEMONIC_CALL, ZYDIS_OPERAND_TYPE_IMMEDIATE));
}

std::optional<std::uint64_t> call_before(Bytes code, std::uint64_t next_address) {
  constexpr std::size_t kLength = 5;
  const auto decoded = code.size() >= kLength ? decode(code.last(kLength)) : std::nullopt;
  if (!decoded || !decoded->is(ZYDIS_MNEMONIC_CALL, ZYDIS_OPERAND_TYPE_IMMEDIATE))
    return std::nullopt;
  return decoded->target(decoded->operands[0], next_address - kLength);
}

bool is_indirect(Bytes code, bool is_64_bit) {
  const auto decoded = decode(code, is_64_bit);
  return decoded && (decoded->is(ZYDIS_MNEMONIC_CALL) || decoded->is(ZYDIS_MNEMONIC_JMP)) &&
         (decoded->memory() != nullptr || decoded->operands[0].type == ZYDIS_OPERAND_TYPE_REGISTER);
}

References references_in(Bytes code, std::uint64_t address) {
  References found;
  while (const auto decoded = decode(code)) {
    const ZydisDecodedOperand* memory = decoded->memory();
    if (memory != nullptr && memory->mem.base == ZYDIS_REGISTER_RIP) {
      if (decoded->is(ZYDIS_MNEMONIC_JMP))
        found.jump_slots.push_back(decoded->target(*memory, address));
      if (decoded->is(ZYDIS_MNEMONIC_LEA))
        found.addresses.push_back(decoded->target(*memory, address));
    }
    if (!found.first_pushed && decoded->is(ZYDIS_MNEMONIC_PUSH, ZYDIS_OPERAND_TYPE_IMMEDIATE)) {
      found.first_pushed = decoded->operands[0].imm.value.u;
    }
    code = code.subspan(decoded->instruction.length);
    address += decoded->instruction.length;
  }
  return found;
}

}  // namespace itrace::x86
