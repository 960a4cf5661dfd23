// An instruction as Zydis has it. For this folder alone.
#pragma once

#include <Zydis/Zydis.h>

#include <algorithm>
#include <array>
#include <optional>

#include "lib/base/bytes.h"

namespace itrace::x86 {

struct Decoded {
  ZydisDecodedInstruction instruction;
  std::array<ZydisDecodedOperand, ZYDIS_MAX_OPERAND_COUNT> operands;

  bool is(ZydisMnemonic mnemonic) const { return instruction.mnemonic == mnemonic; }
  bool is(ZydisMnemonic mnemonic, ZydisOperandType first) const {
    return is(mnemonic) && operands[0].type == first;
  }
  bool is_jump() const {
    return instruction.meta.category == ZYDIS_CATEGORY_COND_BR ||
           instruction.meta.category == ZYDIS_CATEGORY_UNCOND_BR;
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

inline ZydisRegister whole(ZydisRegister name) {
  return ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, name);
}

// The code of the general register that `name` is a part of.
inline std::optional<std::uint8_t> general(ZydisRegister name) {
  const ZydisRegister all = whole(name);
  if (all < ZYDIS_REGISTER_RAX || all > ZYDIS_REGISTER_R15) return std::nullopt;
  return static_cast<std::uint8_t>(all - ZYDIS_REGISTER_RAX);
}

inline std::optional<std::uint8_t> general(const ZydisDecodedOperand& operand) {
  return operand.type == ZYDIS_OPERAND_TYPE_REGISTER ? general(operand.reg.value) : std::nullopt;
}

inline bool is_written(const ZydisDecodedOperand& operand) {
  return (operand.actions & ZYDIS_OPERAND_ACTION_MASK_WRITE) != 0;
}

inline std::optional<Decoded> decode(Bytes code, bool is_64_bit = true) {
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

}  // namespace itrace::x86
