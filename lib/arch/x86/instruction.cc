#include "lib/arch/x86/instruction.h"

#include <asm/perf_regs.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <utility>

#include "lib/arch/x86/decoded.h"
#include "lib/arch/x86/registers.h"

namespace itrace::x86 {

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
    const auto value =
        index < kRegistersByCode.size() ? registers(kRegistersByCode[index]) : std::nullopt;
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

bool is_return(Bytes code) {
  const auto decoded = decode(code);
  return decoded && decoded->is(ZYDIS_MNEMONIC_RET);
}

std::optional<std::uint64_t> call_before(Bytes code, std::uint64_t next_address, bool is_64_bit) {
  for (const std::size_t length : {5U, 2U, 3U, 6U, 7U, 4U}) {
    const auto decoded =
        code.size() >= length ? decode(code.last(length), is_64_bit) : std::nullopt;
    if (!decoded || !decoded->is(ZYDIS_MNEMONIC_CALL) || decoded->instruction.length != length)
      continue;
    if (!decoded->is(ZYDIS_MNEMONIC_CALL, ZYDIS_OPERAND_TYPE_IMMEDIATE)) return 0;
    return decoded->target(decoded->operands[0], next_address - length);
  }
  return std::nullopt;
}

std::vector<Jump> jumps_out(Bytes code, std::uint64_t address, bool is_64_bit) {
  std::vector<Jump> jumps;
  std::size_t next = 0;
  while (const auto decoded = decode(code.subspan(next), is_64_bit)) {
    const std::size_t at = std::exchange(next, next + decoded->instruction.length);
    if (!decoded->is_jump()) continue;
    const bool direct = decoded->operands[0].type == ZYDIS_OPERAND_TYPE_IMMEDIATE;
    const std::uint64_t target = direct ? decoded->target(decoded->operands[0], address + at) : 0;
    if (target - address >= code.size()) jumps.push_back({address + at, target});
  }
  return jumps;
}

std::optional<std::uint64_t> returned_by_getter(
    Bytes code, std::uint64_t address, std::uint64_t object,
    const std::function<std::optional<std::uint64_t>(std::uint64_t)>& read) {
  auto first = decode(code);
  if (first && first->is(ZYDIS_MNEMONIC_ENDBR64)) {
    address += first->instruction.length;
    code = code.subspan(first->instruction.length);
    first = decode(code);
  }
  if (!first || !is_return(code.subspan(first->instruction.length)) ||
      general(first->operands[0]) != general(ZYDIS_REGISTER_RAX))
    return std::nullopt;
  const ZydisDecodedOperand& source = first->operands[1];
  if (first->is(ZYDIS_MNEMONIC_MOV) && source.type == ZYDIS_OPERAND_TYPE_IMMEDIATE)
    return source.imm.value.u;
  if (source.type != ZYDIS_OPERAND_TYPE_MEMORY || source.mem.index != ZYDIS_REGISTER_NONE ||
      (source.mem.base != ZYDIS_REGISTER_RIP && source.mem.base != ZYDIS_REGISTER_RDI))
    return std::nullopt;
  const std::uint64_t place = source.mem.base == ZYDIS_REGISTER_RIP
                                  ? first->target(source, address)
                                  : object + static_cast<std::uint64_t>(source.mem.disp.value);
  if (first->is(ZYDIS_MNEMONIC_LEA)) return place;
  return first->is(ZYDIS_MNEMONIC_MOV) ? read(place) : std::nullopt;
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
