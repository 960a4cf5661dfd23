// A 64-bit value of which some bits are known, and what an operation's values tell of each other.
#pragma once

#include <cstdint>
#include <optional>

#include "lib/arch/x86/effects.h"

namespace itrace::past {

struct Bits {
  static constexpr std::uint64_t kAll = ~std::uint64_t{0};

  static Bits exactly(std::uint64_t value) { return {value, kAll}; }
  bool is_exact() const { return known == kAll; }
  std::optional<std::uint64_t> exact() const {
    return is_exact() ? std::optional{value} : std::nullopt;
  }
  Bits only(std::uint64_t mask) const { return {value & mask, known & mask}; }
  bool contradicts(Bits other) const { return ((value ^ other.value) & known & other.known) != 0; }

  std::uint64_t value = 0;  // Zero where it is not known.
  std::uint64_t known = 0;
};

// Adds to values, and remembers what came of it.
struct Learner {
  void learn(Bits& bits, Bits more) {
    contradicted |= bits.contradicts(more);
    const std::uint64_t added = more.known & ~bits.known;
    bits.value |= more.value & added;
    bits.known |= added;
    progressed |= added != 0;
  }

  // For the arithmetic of x86::Effect, in every direction. Without a second operand, `b` is left
  // alone.
  void relate(const x86::Effect& effect, Bits& to, Bits& a, Bits& b);

  bool progressed = false;
  bool contradicted = false;
};

}  // namespace itrace::past
