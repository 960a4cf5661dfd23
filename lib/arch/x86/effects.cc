#include "lib/arch/x86/effects.h"

#include <bit>

#include "lib/arch/x86/decoded.h"

namespace itrace::x86 {
namespace {

using Kind = Effect::Kind;
using Role = Effects::Role;
using Operand = ZydisDecodedOperand;

constexpr std::uint64_t kWord = 8;

constexpr std::uint64_t mask_of(unsigned bits) {
  return bits >= 64 ? ~std::uint64_t{0} : (std::uint64_t{1} << bits) - 1;
}

// The slot of its lowest word.
std::optional<Slot> vector(const Operand& operand) {
  if (operand.type != ZYDIS_OPERAND_TYPE_REGISTER) return std::nullopt;
  const auto index = static_cast<unsigned>(whole(operand.reg.value) - ZYDIS_REGISTER_ZMM0);
  return index < 16 ? std::optional{static_cast<Slot>(kGeneralRegisters + 2 * index)}
                    : std::nullopt;
}

bool is_memory(const Operand& operand) { return operand.type == ZYDIS_OPERAND_TYPE_MEMORY; }
bool is_high_byte(ZydisRegister name) {
  return name >= ZYDIS_REGISTER_AH && name <= ZYDIS_REGISTER_BH;
}
bool is_same_register(const Operand& a, const Operand& b) {
  return a.type == ZYDIS_OPERAND_TYPE_REGISTER && b.type == a.type && a.reg.value == b.reg.value;
}

class Translator {
 public:
  Translator(const Decoded& decoded, std::uint64_t address)
      : decoded_(decoded),
        instruction_(decoded.instruction),
        first_(decoded.operands[0]),
        second_(decoded.operands[1]),
        address_(address),
        next_(address + instruction_.length) {}

  Effects translate() {
    out_.size = instruction_.length;
    if (const Operand* memory = decoded_.memory()) out_.base = general(memory->mem.base);
    if (!control() && !moves() && !arithmetic() && !vectors()) anything();
    const ZydisAccessedFlags* flags = instruction_.cpu_flags;
    if (!has_tested_ && flags != nullptr &&
        ((flags->modified | flags->set_0 | flags->set_1 | flags->undefined) & ZYDIS_CPUFLAG_ZF) !=
            0)
      forget(kTested);
    if (out_.role == Role::kPlain) find_stack_role();
    return std::move(out_);
  }

 private:
  Slot make(Kind kind, Slot a = 0, Slot b = 0, std::uint64_t number = 0) {
    out_.list.push_back({kind, temporary_, a, b, false, number});
    return temporary_++;
  }
  Slot constant(std::uint64_t value) { return make(Kind::kConstant, 0, 0, value); }
  Slot unknown() { return make(Kind::kUnknown); }
  Slot offset(Slot a, std::uint64_t by) { return by == 0 ? a : make(Kind::kOffset, a, 0, by); }
  Slot low(Slot a, unsigned bits) {
    return bits >= 64 ? a : make(Kind::kMask, a, 0, mask_of(bits));
  }
  Slot sign_extended(Slot a, unsigned bits) {
    if (bits >= 64) return a;
    return make(Kind::kShiftSigned, make(Kind::kShiftLeft, a, 0, 64 - bits), 0, 64 - bits);
  }
  void set(Slot to, Slot value) { out_.list.push_back({Kind::kCopy, to, value}); }
  void forget(Slot slot) { out_.list.push_back({Kind::kUnknown, slot}); }
  void store(Slot address, Slot value, std::uint64_t size) {
    out_.list.push_back({Kind::kStore, 0, address, value, false, size});
  }
  void test(Slot result) {
    set(kTested, low(result, first_.size));
    has_tested_ = true;
  }

  Slot address_of(const Operand& operand) {
    const auto& memory = operand.mem;
    if (memory.base == ZYDIS_REGISTER_RIP && !is_thread_local(operand))
      return constant(decoded_.target(operand, address_));
    const auto base = general(memory.base);
    auto index = general(memory.index);
    if (is_thread_local(operand) || instruction_.address_width != 64 ||
        (!index && memory.index != ZYDIS_REGISTER_NONE))
      return unknown();
    const auto displacement = static_cast<std::uint64_t>(memory.disp.value);
    if (index && memory.scale > 1)
      index =
          make(Kind::kShiftLeft, *index, 0, static_cast<unsigned>(std::countr_zero(memory.scale)));
    if (!base && !index) return constant(displacement);
    return offset(base && index ? make(Kind::kAdd, *base, *index)
                  : base        ? *base
                                : *index,
                  displacement);
  }

  static bool is_thread_local(const Operand& operand) {
    return operand.mem.type != ZYDIS_MEMOP_TYPE_AGEN &&
           (operand.mem.segment == ZYDIS_REGISTER_FS || operand.mem.segment == ZYDIS_REGISTER_GS);
  }

  Slot place(const Operand& operand) {
    if (!place_) place_ = address_of(operand);
    return *place_;
  }

  // Bits beyond the operand's size may be anything.
  Slot read(const Operand& operand) {
    if (operand.type == ZYDIS_OPERAND_TYPE_IMMEDIATE) return constant(operand.imm.value.u);
    if (is_memory(operand) && operand.size <= 64)
      return make(Kind::kLoad, place(operand), 0, operand.size / 8U);
    const auto slot = general(operand);
    if (!slot) return unknown();
    return is_high_byte(operand.reg.value) ? make(Kind::kShiftRight, *slot, 0, 8) : *slot;
  }

  void write(const Operand& operand, Slot value) {
    if (is_memory(operand)) return store(place(operand), value, operand.size / 8U);
    const auto slot = general(operand);
    if (!slot) return;
    if (operand.size >= 32) return set(*slot, low(value, operand.size));
    const bool high = is_high_byte(operand.reg.value);
    set(*slot, make(Kind::kMerge, *slot, high ? make(Kind::kShiftLeft, value, 0, 8) : value,
                    mask_of(operand.size) << (high ? 8 : 0)));
  }

  void push(Slot value, bool links_frames) {
    const Slot top = offset(kRsp, -kWord);
    store(top, value, kWord);
    out_.list.back().links_frames = links_frames;
    set(kRsp, top);
  }

  Slot pop(bool links_frames) {
    const Slot value = make(Kind::kLoad, kRsp, 0, kWord);
    out_.list.back().links_frames = links_frames;
    set(kRsp, offset(kRsp, kWord));
    return value;
  }

  void leads_to(Slot target) { out_.list.push_back({Kind::kIsNext, 0, target}); }

  bool control() {
    const bool is_near = instruction_.meta.branch_type != ZYDIS_BRANCH_TYPE_FAR;
    switch (instruction_.mnemonic) {
      case ZYDIS_MNEMONIC_CALL:
      case ZYDIS_MNEMONIC_JMP:
        if (!is_near) return false;
        if (first_.type != ZYDIS_OPERAND_TYPE_IMMEDIATE) leads_to(read(first_));
        if (decoded_.is(ZYDIS_MNEMONIC_JMP)) return true;
        push(constant(next_), true);
        out_.role = Role::kCall;
        return true;
      case ZYDIS_MNEMONIC_RET:
        if (!is_near || instruction_.operand_count_visible != 0) return false;
        leads_to(pop(true));
        out_.role = Role::kReturn;
        return true;
      case ZYDIS_MNEMONIC_JZ:
      case ZYDIS_MNEMONIC_JNZ:
        if (const std::uint64_t target = decoded_.target(first_, address_); target != next_) {
          out_.list.push_back({Kind::kZeroIfNextIs, 0, kTested, 0, false,
                               decoded_.is(ZYDIS_MNEMONIC_JZ) ? target : next_});
        }
        return true;
      case ZYDIS_MNEMONIC_SYSCALL:
        for (const Slot slot : {kRax, kRcx, kR11}) forget(slot);
        out_.list.push_back({Kind::kScribble});
        out_.role = Role::kSystemCall;
        return true;
      case ZYDIS_MNEMONIC_INT:
      case ZYDIS_MNEMONIC_INT3:
      case ZYDIS_MNEMONIC_SYSENTER:
      case ZYDIS_MNEMONIC_VMCALL:
      case ZYDIS_MNEMONIC_VMMCALL:
      case ZYDIS_MNEMONIC_ENCLU:

        out_ = effects_of({}, address_);
        return true;
      default:
        return false;
    }
  }

  bool moves() {
    const bool is_word = instruction_.operand_width == 64;
    switch (instruction_.mnemonic) {
      case ZYDIS_MNEMONIC_MOV:
        write(first_, read(second_));
        return true;
      case ZYDIS_MNEMONIC_MOVZX:
        write(first_, low(read(second_), second_.size));
        return true;
      case ZYDIS_MNEMONIC_MOVSX:
      case ZYDIS_MNEMONIC_MOVSXD:
        write(first_, sign_extended(read(second_), second_.size));
        return true;
      case ZYDIS_MNEMONIC_CDQE:
        set(kRax, sign_extended(kRax, 32));
        return true;
      case ZYDIS_MNEMONIC_LEA:
        write(first_, address_of(second_));
        return true;
      case ZYDIS_MNEMONIC_XCHG: {
        if (general(first_) == general(second_)) return false;
        if (decoded_.memory() != nullptr)
          place_ = make(Kind::kCopy, address_of(*decoded_.memory()));
        const Slot one = make(Kind::kCopy, read(first_));
        write(first_, read(second_));
        write(second_, one);
        return true;
      }
      case ZYDIS_MNEMONIC_PUSHFQ:
        push(unknown(), false);
        return true;
      case ZYDIS_MNEMONIC_PUSH:
        if (is_word) push(read(first_), general(first_) == kRbp);
        return is_word;
      case ZYDIS_MNEMONIC_POP:
        if (is_word) write(first_, pop(general(first_) == kRbp));
        return is_word;
      case ZYDIS_MNEMONIC_POPFQ:
        pop(false);
        return true;
      case ZYDIS_MNEMONIC_LEAVE:
        if (!is_word) return false;
        set(kRsp, kRbp);
        set(kRbp, pop(true));
        out_.role = Role::kLeave;
        out_.other = kRbp;
        return true;
      default:
        return false;
    }
  }

  bool arithmetic() {
    switch (instruction_.mnemonic) {
      case ZYDIS_MNEMONIC_ADD:
        return result(combine(Kind::kAdd));
      case ZYDIS_MNEMONIC_SUB:
        return result(combine(Kind::kSubtract));
      case ZYDIS_MNEMONIC_XOR:
        return result(combine(Kind::kXor));
      case ZYDIS_MNEMONIC_AND:
        return result(combine(Kind::kAnd));
      case ZYDIS_MNEMONIC_OR:
        return result(combine(Kind::kOr));
      case ZYDIS_MNEMONIC_CMP:
        test(combine(Kind::kSubtract));
        return true;
      case ZYDIS_MNEMONIC_TEST:
        test(combine(Kind::kAnd));
        return true;
      case ZYDIS_MNEMONIC_INC:
        return result(offset(read(first_), 1));
      case ZYDIS_MNEMONIC_DEC:
        return result(offset(read(first_), ~std::uint64_t{0}));
      case ZYDIS_MNEMONIC_NEG: {
        const Slot zero = constant(0);
        return result(make(Kind::kSubtract, zero, read(first_)));
      }
      case ZYDIS_MNEMONIC_NOT: {
        const Slot ones = constant(~std::uint64_t{0});
        write(first_, make(Kind::kXor, ones, read(first_)));
        return true;
      }
      case ZYDIS_MNEMONIC_IMUL: {
        if (instruction_.operand_count_visible < 2) return false;
        const Slot factor =
            read(decoded_.operands[instruction_.operand_count_visible == 3 ? 2 : 0]);
        write(first_, make(Kind::kMultiply, factor, read(second_)));
        return true;
      }
      case ZYDIS_MNEMONIC_SHL:
      case ZYDIS_MNEMONIC_SHR:
      case ZYDIS_MNEMONIC_SAR:
        return shift();
      default:
        return false;
    }
  }

  Slot combine(Kind kind) {
    const Slot a = read(first_);
    if (is_same_register(first_, second_) && kind != Kind::kAdd)
      return kind == Kind::kAnd || kind == Kind::kOr ? a : constant(0);
    if (second_.type == ZYDIS_OPERAND_TYPE_IMMEDIATE) {
      if (kind == Kind::kAdd) return offset(a, second_.imm.value.u);
      if (kind == Kind::kSubtract) return offset(a, -second_.imm.value.u);
      if (kind == Kind::kAnd) return make(Kind::kMask, a, 0, second_.imm.value.u);
    }
    return make(kind, a, read(second_));
  }

  bool result(Slot value) {
    test(value);
    write(first_, value);
    return true;
  }

  bool shift() {
    if (second_.type != ZYDIS_OPERAND_TYPE_IMMEDIATE) return false;
    const std::uint64_t count = second_.imm.value.u % (first_.size == 64 ? 64 : 32);
    if (count == 0 || count >= first_.size) return false;
    const Slot value = read(first_);
    if (decoded_.is(ZYDIS_MNEMONIC_SHL)) return result(make(Kind::kShiftLeft, value, 0, count));
    if (decoded_.is(ZYDIS_MNEMONIC_SHR))
      return result(make(Kind::kShiftRight, low(value, first_.size), 0, count));
    return result(make(Kind::kShiftSigned, sign_extended(value, first_.size), 0, count));
  }

  // Compilers copy and clear pairs of words with these.
  bool vectors() {
    const auto to = vector(first_);
    const auto from = vector(second_);
    if (instruction_.encoding == ZYDIS_INSTRUCTION_ENCODING_EVEX) return false;
    switch (instruction_.mnemonic) {
      case ZYDIS_MNEMONIC_PXOR:
      case ZYDIS_MNEMONIC_XORPS:
      case ZYDIS_MNEMONIC_VPXOR:
      case ZYDIS_MNEMONIC_VXORPS:
        if (!to || !is_same_register(
                       second_, decoded_.operands[instruction_.operand_count_visible == 3 ? 2 : 0]))
          return false;
        set(*to, constant(0));
        set(*to + 1, *to);
        return true;
      case ZYDIS_MNEMONIC_MOVQ:
      case ZYDIS_MNEMONIC_VMOVQ:
        if (!to) write(first_, from ? *from : unknown());
        if (to) set(*to, from ? *from : read(second_));
        if (to) set(*to + 1, constant(0));
        return true;
      case ZYDIS_MNEMONIC_PUNPCKLQDQ:
        if (to && from) set(*to + 1, *from);
        return to && from;
      case ZYDIS_MNEMONIC_MOVAPS:
      case ZYDIS_MNEMONIC_MOVUPS:
      case ZYDIS_MNEMONIC_MOVDQA:
      case ZYDIS_MNEMONIC_MOVDQU:
      case ZYDIS_MNEMONIC_VMOVAPS:
      case ZYDIS_MNEMONIC_VMOVUPS:
      case ZYDIS_MNEMONIC_VMOVDQA:
      case ZYDIS_MNEMONIC_VMOVDQU:
        if (first_.size != 128) return false;
        for (const Slot half : {Slot{0}, Slot{1}}) {
          const Slot value =
              from ? static_cast<Slot>(*from + half)
                   : make(Kind::kLoad, offset(place(second_), half * kWord), 0, kWord);
          if (to) set(static_cast<Slot>(*to + half), value);
          if (!to) store(offset(place(first_), half * kWord), value, kWord);
        }
        return true;
      default:
        return false;
    }
  }

  void anything() {
    const ZydisInstructionCategory category = instruction_.meta.category;
    const auto operands = std::span{decoded_.operands}.first(instruction_.operand_count);
    if ((instruction_.attributes &
         (ZYDIS_ATTRIB_HAS_REP | ZYDIS_ATTRIB_HAS_REPE | ZYDIS_ATTRIB_HAS_REPNE)) != 0)
      out_.role = Role::kRepeats;
    for (const Operand& operand : operands) {
      if (!is_memory(operand)) continue;
      if (operand.mem.type == ZYDIS_MEMOP_TYPE_VSIB) out_.role = Role::kRepeats;
      if (is_written(operand)) overwrite(operand);
    }
    for (const Operand& operand : operands) {
      if (!is_written(operand)) continue;
      if (const auto slot = vector(operand)) {
        forget(*slot);
        forget(*slot + 1);
      } else if (general(operand) &&
                 (category == ZYDIS_CATEGORY_CMOV || category == ZYDIS_CATEGORY_SETCC)) {
        write(operand, unknown());
      } else if (general(operand)) {
        forget(*general(operand));
      }
    }
    if (category == ZYDIS_CATEGORY_STRINGOP || category == ZYDIS_CATEGORY_IOSTRINGOP) {
      for (const Operand& operand : operands) {
        if (is_memory(operand) && general(operand.mem.base)) forget(*general(operand.mem.base));
      }
    }
    if (category == ZYDIS_CATEGORY_XSAVE || decoded_.is(ZYDIS_MNEMONIC_FXRSTOR) ||
        decoded_.is(ZYDIS_MNEMONIC_FXRSTOR64) || decoded_.is(ZYDIS_MNEMONIC_VZEROALL)) {
      for (Slot slot = kGeneralRegisters; slot < kTested; ++slot) forget(slot);
    }
    if (category == ZYDIS_CATEGORY_CLZERO) out_.list.push_back({Kind::kScribble});
  }

  void overwrite(const Operand& operand) {
    const std::uint64_t size = operand.size / 8U;
    // A bit's number may lead far beyond the operand.
    const bool strays = instruction_.meta.category == ZYDIS_CATEGORY_BITBYTE && general(second_);
    if (&operand != decoded_.memory() || out_.role == Role::kRepeats || strays || size == 0 ||
        size > 64 || instruction_.meta.category == ZYDIS_CATEGORY_AMX_TILE) {
      out_.list.push_back({Kind::kScribble});
      return;
    }
    for (std::uint64_t done = 0; done < size; done += kWord) {
      const Slot address = offset(place(operand), done);
      store(address, unknown(), std::min(kWord, size - done));
    }
  }

  void find_stack_role() {
    constexpr Slot kNone = kLastingSlots;
    if (instruction_.operand_count_visible == 0) return;
    const bool copies = decoded_.is(ZYDIS_MNEMONIC_MOV) || decoded_.is(ZYDIS_MNEMONIC_LEA);
    const Slot source =
        (decoded_.is(ZYDIS_MNEMONIC_LEA) ? out_.base : general(second_)).value_or(kNone);
    const Slot target = general(first_).value_or(kNone);
    if ((source == kRsp) == (target == kRsp)) return;
    if (copies && source != kNone && target != kNone) {
      out_.role = source == kRsp ? Role::kSavesStack : Role::kRestoresStack;
      out_.other = source == kRsp ? target : source;
    } else if (decoded_.is(ZYDIS_MNEMONIC_XCHG) ||
               (target == kRsp && (copies || decoded_.is(ZYDIS_MNEMONIC_POP)))) {
      out_.role = Role::kChangesStack;
    }
  }

  const Decoded& decoded_;
  const ZydisDecodedInstruction& instruction_;
  const Operand& first_;
  const Operand& second_;
  std::uint64_t address_;
  std::uint64_t next_;
  Effects out_;
  Slot temporary_ = kLastingSlots;
  std::optional<Slot> place_;
  bool has_tested_ = false;
};

}  // namespace

Effects effects_of(Bytes code, std::uint64_t address) {
  if (const auto decoded = decode(code)) return Translator{*decoded, address}.translate();
  Effects effects;
  effects.role = Role::kChangesStack;
  for (Slot slot = 0; slot < kLastingSlots; ++slot) effects.list.push_back({Kind::kUnknown, slot});
  effects.list.push_back({Kind::kScribble});
  return effects;
}

}  // namespace itrace::x86
