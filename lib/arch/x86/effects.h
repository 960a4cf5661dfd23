// What an x86-64 instruction does to registers and memory, as a few simple operations that can be
// run in both directions. Whatever they do not describe becomes unknown.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "lib/base/bytes.h"

namespace itrace::x86 {

// Places for a 64-bit value. The first 16 are the general registers, in the order of their codes.
using Slot = std::uint8_t;
inline constexpr Slot kRax = 0, kRcx = 1, kRdx = 2, kRbx = 3, kRsp = 4, kRbp = 5, kRsi = 6,
                      kRdi = 7, kR11 = 11;
inline constexpr Slot kGeneralRegisters = 16;
// The two low words of each of 16 vector registers follow.
inline constexpr Slot kTested = 48;  // It is zero if the zero flag is set.
inline constexpr Slot kLastingSlots = 49;
// The rest live for one instruction.

struct Effect {
  enum class Kind : std::uint8_t {
    kConstant,  // to = number
    kUnknown,
    kCopy,    // to = a
    kOffset,  // to = a + number
    kAdd,     // to = a + b
    kSubtract,
    kXor,
    kAnd,
    kOr,
    kMultiply,
    kMask,       // to = a & number
    kMerge,      // to = a & ~number | b & number
    kShiftLeft,  // By number.
    kShiftRight,
    kShiftSigned,
    kLoad,          // to = `number` bytes at a
    kStore,         // `number` bytes at a = b
    kScribble,      // Any memory may change.
    kIsNext,        // a is the address of the next instruction.
    kZeroIfNextIs,  // a is zero if that address is `number`.
  };

  Kind kind = Kind::kUnknown;
  Slot to = 0;
  Slot a = 0;
  Slot b = 0;
  // A load or store of a return address, or of %rbp by push, pop or leave.
  bool links_frames = false;
  std::uint64_t number = 0;
};

struct Effects {
  enum class Role : std::uint8_t {
    kPlain,
    kCall,
    kReturn,
    kSystemCall,
    kLeave,
    kSavesStack,     // It derives `other` from %rsp.
    kRestoresStack,  // It derives %rsp from `other`.
    kChangesStack,   // It sets %rsp from anything else.
    kRepeats,        // It can be interrupted half done.
  };

  std::vector<Effect> list;
  Role role = Role::kPlain;
  Slot other = 0;
  std::uint8_t size = 0;
  // The base register of its memory operand, if that has one.
  std::optional<Slot> base;
};

Effects effects_of(Bytes code, std::uint64_t address);

}  // namespace itrace::x86
