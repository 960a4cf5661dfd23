// The registers of x86, as perf and DWARF number them.
#pragma once

#include <asm/perf_regs.h>

#include <array>
#include <cstdint>

namespace itrace {

// ax to r15, without the data segment registers, which the kernel refuses on x86-64.
inline constexpr std::uint64_t kUserRegisters = 0xff0fff;

// The registers of kUserRegisters, in the order of their bits.
inline constexpr std::array kRegisterNames{"ax",  "bx",  "cx",    "dx",  "si",  "di", "bp",
                                           "sp",  "ip",  "flags", "cs",  "ss",  "r8", "r9",
                                           "r10", "r11", "r12",   "r13", "r14", "r15"};

// perf's number for each of DWARF's.
inline constexpr std::array<unsigned, 17> kRegisters64{
    PERF_REG_X86_AX,  PERF_REG_X86_DX,  PERF_REG_X86_CX,  PERF_REG_X86_BX,  PERF_REG_X86_SI,
    PERF_REG_X86_DI,  PERF_REG_X86_BP,  PERF_REG_X86_SP,  PERF_REG_X86_R8,  PERF_REG_X86_R9,
    PERF_REG_X86_R10, PERF_REG_X86_R11, PERF_REG_X86_R12, PERF_REG_X86_R13, PERF_REG_X86_R14,
    PERF_REG_X86_R15, PERF_REG_X86_IP};
inline constexpr std::array<unsigned, 9> kRegisters32{
    PERF_REG_X86_AX, PERF_REG_X86_CX, PERF_REG_X86_DX, PERF_REG_X86_BX, PERF_REG_X86_SP,
    PERF_REG_X86_BP, PERF_REG_X86_SI, PERF_REG_X86_DI, PERF_REG_X86_IP};

// perf's number for each general register, by its code in an instruction.
inline constexpr std::array<unsigned, 16> kRegistersByCode{
    PERF_REG_X86_AX,  PERF_REG_X86_CX,  PERF_REG_X86_DX,  PERF_REG_X86_BX,
    PERF_REG_X86_SP,  PERF_REG_X86_BP,  PERF_REG_X86_SI,  PERF_REG_X86_DI,
    PERF_REG_X86_R8,  PERF_REG_X86_R9,  PERF_REG_X86_R10, PERF_REG_X86_R11,
    PERF_REG_X86_R12, PERF_REG_X86_R13, PERF_REG_X86_R14, PERF_REG_X86_R15};

// Where a function finds its first arguments.
inline constexpr std::array kArgumentRegisters{"di", "si", "dx", "cx"};

}  // namespace itrace
