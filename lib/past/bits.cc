#include "lib/past/bits.h"

namespace itrace::past {
namespace {

using Kind = x86::Effect::Kind;

// A carry goes upwards, so a result is known below the lowest bit that either operand lacks.
Bits carried(std::uint64_t value, Bits a, Bits b) {
  const std::uint64_t both = a.known & b.known;
  return Bits::exactly(value).only(both & ~(both + 1));
}

Bits sum(Bits a, Bits b) { return carried(a.value + b.value, a, b); }
Bits difference(Bits a, Bits b) { return carried(a.value - b.value, a, b); }
Bits either(Bits a, Bits b) { return Bits::exactly(a.value ^ b.value).only(a.known & b.known); }
Bits left(Bits a, std::uint64_t count) { return {a.value << count, a.known << count}; }
Bits right(Bits a, std::uint64_t count) { return {a.value >> count, a.known >> count}; }
Bits zeros(std::uint64_t mask) { return {0, mask}; }
std::uint64_t zeros_of(Bits a) { return a.known & ~a.value; }

std::uint64_t signed_right(std::uint64_t value, std::uint64_t count) {
  return static_cast<std::uint64_t>(static_cast<std::int64_t>(value) >> count);
}

}  // namespace

void Learner::relate(const x86::Effect& effect, Bits& to, Bits& a, Bits& b) {
  const std::uint64_t number = effect.number;
  switch (effect.kind) {
    case Kind::kCopy:
    case Kind::kOffset:
      learn(to, sum(a, Bits::exactly(number)));
      return learn(a, difference(to, Bits::exactly(number)));
    case Kind::kAdd:
      learn(to, sum(a, b));
      learn(a, difference(to, b));
      return learn(b, difference(to, a));
    case Kind::kSubtract:
      learn(to, difference(a, b));
      learn(a, sum(to, b));
      return learn(b, difference(a, to));
    case Kind::kXor:
      learn(to, either(a, b));
      learn(a, either(to, b));
      return learn(b, either(to, a));
    case Kind::kAnd:
      learn(to, {a.value & b.value, (a.value & b.value) | zeros_of(a) | zeros_of(b)});
      learn(a, to.only(to.value | b.value));
      return learn(b, to.only(to.value | a.value));
    case Kind::kOr:
      learn(to, {a.value | b.value, a.value | b.value | (zeros_of(a) & zeros_of(b))});
      learn(a, to.only(zeros_of(to) | zeros_of(b)));
      return learn(b, to.only(zeros_of(to) | zeros_of(a)));
    case Kind::kMultiply:
      return learn(to, carried(a.value * b.value, a, b));
    case Kind::kMask:
      learn(to, {a.value & number, a.known | ~number});
      return learn(a, to.only(number));
    case Kind::kMerge:
      learn(to, a.only(~number));
      learn(to, b.only(number));
      learn(a, to.only(~number));
      return learn(b, to.only(number));
    case Kind::kShiftLeft:
      learn(to, left(a, number));
      learn(to, zeros(~(Bits::kAll << number)));
      return learn(a, right(to, number));
    case Kind::kShiftRight:
      learn(to, right(a, number));
      learn(to, zeros(~(Bits::kAll >> number)));
      return learn(a, left(to, number));
    case Kind::kShiftSigned:
      learn(to, {signed_right(a.value, number), signed_right(a.known, number)});
      return learn(a, left(to, number));
    default:
      return;
  }
}

}  // namespace itrace::past
