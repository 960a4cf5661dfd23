#include "client/itracectl/show/operand.h"

#include <asm/perf_regs.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "lib/decode/unwind/machine_state.h"

namespace itrace::ctl::show {
namespace {

struct Register {
  const char* name;
  unsigned perf_number;
};

// In the order of their encodings.
constexpr std::array<Register, 16> kRegisters{{{"%rax", PERF_REG_X86_AX},
                                               {"%rcx", PERF_REG_X86_CX},
                                               {"%rdx", PERF_REG_X86_DX},
                                               {"%rbx", PERF_REG_X86_BX},
                                               {"%rsp", PERF_REG_X86_SP},
                                               {"%rbp", PERF_REG_X86_BP},
                                               {"%rsi", PERF_REG_X86_SI},
                                               {"%rdi", PERF_REG_X86_DI},
                                               {"%r8", PERF_REG_X86_R8},
                                               {"%r9", PERF_REG_X86_R9},
                                               {"%r10", PERF_REG_X86_R10},
                                               {"%r11", PERF_REG_X86_R11},
                                               {"%r12", PERF_REG_X86_R12},
                                               {"%r13", PERF_REG_X86_R13},
                                               {"%r14", PERF_REG_X86_R14},
                                               {"%r15", PERF_REG_X86_R15}}};

// Where the ModRM byte is, and the bits that extend its register numbers.
struct Encoding {
  std::size_t modrm = 0;
  unsigned index_high = 0;
  unsigned base_high = 0;
  bool scales_displacement = false;
};

bool between(unsigned value, unsigned low, unsigned high) { return value >= low && value <= high; }

// Whether the opcode has a ModRM byte, and touches the memory that it names.
bool touches_memory(unsigned map, unsigned op) {
  if (map == 0) {
    return (op < 0x40 && (op & 7) < 4) || op == 0x63 || op == 0x69 || op == 0x6b ||
           between(op, 0x80, 0x8b) || between(op, 0xc0, 0xc1) || between(op, 0xc6, 0xc7) ||
           between(op, 0xd0, 0xd3) || between(op, 0xd8, 0xdf) || between(op, 0xf6, 0xf7) ||
           op >= 0xfe;
  }
  if (map == 1) {
    return between(op, 0x10, 0x17) || between(op, 0x28, 0x2f) || between(op, 0x40, 0x76) ||
           between(op, 0x7c, 0x7f) || between(op, 0x90, 0x9f) || between(op, 0xaf, 0xb1) ||
           between(op, 0xb6, 0xb8) || between(op, 0xbc, 0xc7) || between(op, 0xd0, 0xfe);
  }
  const bool vector_index = between(op, 0x90, 0x93) || between(op, 0xa0, 0xa3);
  return map == 3 || (map == 2 && !vector_index);
}

std::optional<Encoding> find_encoding(Bytes code) {
  const auto byte = [&](std::size_t at) -> unsigned { return load<std::uint8_t>(code, at); };
  constexpr std::array<unsigned, 6> kHarmlessPrefixes{0x66, 0xf0, 0xf2, 0xf3, 0x2e, 0x3e};
  std::size_t at = 0;
  while (std::count(kHarmlessPrefixes.begin(), kHarmlessPrefixes.end(), byte(at)) != 0) ++at;

  Encoding encoding;
  unsigned map = 0;
  if (byte(at) == 0xc5) {  // VEX in two bytes.
    map = 1;
    at += 2;
  } else if (byte(at) == 0xc4 || byte(at) == 0x62) {  // VEX in three bytes, or EVEX.
    encoding.scales_displacement = byte(at) == 0x62;
    encoding.index_high = (byte(at + 1) & 0x40) != 0 ? 0 : 8;
    encoding.base_high = (byte(at + 1) & 0x20) != 0 ? 0 : 8;
    map = byte(at + 1) & 0xf;
    at += encoding.scales_displacement ? 4 : 3;
  } else {
    if (between(byte(at), 0x40, 0x4f)) {  // REX.
      encoding.index_high = (byte(at) & 2) << 2;
      encoding.base_high = (byte(at++) & 1) << 3;
    }
    if (byte(at) == 0x0f) {
      map = 1;
      ++at;
      if (byte(at) == 0x38 || byte(at) == 0x3a) map = byte(at++) == 0x38 ? 2 : 3;
    }
  }
  encoding.modrm = at + 1;
  if (encoding.modrm >= code.size() || !touches_memory(map, byte(at))) return std::nullopt;
  return encoding;
}

}  // namespace

std::optional<MemoryOperand> memory_operand(Bytes code, const decode::Sample& sample) {
  const auto encoding = find_encoding(code);
  if (!encoding) return std::nullopt;
  std::size_t at = encoding->modrm;
  const unsigned mode = code[at] >> 6;
  unsigned base = code[at++] & 7U;
  if (mode == 3 || (mode == 0 && base == 5) || (mode == 1 && encoding->scales_displacement)) {
    return std::nullopt;
  }
  unsigned index = 4;  // None.
  unsigned scale = 1;
  if (base == 4) {
    const unsigned sib = load<std::uint8_t>(code, at++);
    scale = 1U << (sib >> 6);
    index = (sib >> 3 & 7) | encoding->index_high;
    base = sib & 7;
  }
  const bool has_base = mode != 0 || base != 5;
  std::int64_t displacement = 0;
  // NOLINTNEXTLINE(bugprone-signed-char-misuse): the byte is a signed number.
  if (mode == 1) displacement = load<std::int8_t>(code, at);
  if (mode == 2 || !has_base) displacement = load<std::int32_t>(code, at);

  MemoryOperand operand{static_cast<std::uint64_t>(displacement), ""};
  bool known = true;
  const auto add = [&](unsigned number, unsigned times) {
    const auto value = decode::user_register(sample, kRegisters[number].perf_number);
    known = known && value.has_value();
    operand.address += value.value_or(0) * times;
    return kRegisters[number].name;
  };
  std::string registers = has_base ? add(base | encoding->base_high, 1) : "";
  if (index != 4) registers += fmt::format(",{},{}", add(index, scale), scale);
  if (displacement != 0 || !has_base) operand.text = fmt::format("{:#x}", displacement);
  if (!registers.empty()) operand.text += "(" + registers + ")";
  return known ? std::optional{operand} : std::nullopt;
}

}  // namespace itrace::ctl::show
