#include "lib/pt/instruction_reader.h"

#include <algorithm>
#include <new>

#include "lib/recording/packet_scanner.h"

namespace itrace::decode {
namespace {

constexpr std::size_t kModeOffset = 17;
constexpr std::size_t kIpOffset = 19;

Exit exit_of(pt_insn_class kind, bool direct) {
  switch (kind) {
    case ptic_cond_jump:
      return Exit::kConditional;
    case ptic_return:
      return Exit::kReturn;
    case ptic_call:
      return direct ? Exit::kCall : Exit::kIndirectCall;
    case ptic_jump:
      return direct ? Exit::kJump : Exit::kIndirectJump;
    case ptic_far_call:
      return Exit::kFarCall;
    case ptic_far_return:
      return Exit::kFarReturn;
    case ptic_other:
    case ptic_ptwrite:
      return Exit::kFall;
    default:
      return Exit::kFarJump;
  }
}

}  // namespace

InstructionReader::InstructionReader()
    : trace_{0x02, 0x82, 0x02, 0x82, 0x02, 0x82, 0x02, 0x82,     //
             0x02, 0x82, 0x02, 0x82, 0x02, 0x82, 0x02, 0x82,     // PSB
             0x99, 0x01,                                         // MODE.Exec
             0xdd, 0,    0,    0,    0,    0,    0,    0,    0,  // FUP
             0x02, 0x23,                                         // PSBEND
             0x06} {                                             // Taken
  const pt_config config = make_pt_config({}, trace_);
  decoder_.reset(pt_insn_alloc_decoder(&config));
  if (!decoder_) throw std::bad_alloc();
  pt_image_set_callback(
      pt_insn_get_image(decoder_.get()),
      [](std::uint8_t* buffer, std::size_t size, const pt_asid*, std::uint64_t ip, void* context) {
        const auto& self = *static_cast<const InstructionReader*>(context);
        if (ip - self.ip_ >= self.code_.size()) return -int{pte_nomap};
        const Bytes code = self.code_.subspan(ip - self.ip_);
        size = std::min(size, code.size());
        std::copy_n(code.begin(), size, buffer);
        return static_cast<int>(size);
      },
      this);
}

InstructionReader::Ending InstructionReader::read(Bytes code, std::size_t limit, std::uint64_t ip,
                                                  pt_exec_mode mode,
                                                  std::vector<std::uint8_t>& lengths) {
  code_ = code;
  ip_ = ip;
  const pt_packet_mode_exec bits = pt_set_exec_mode(mode);
  trace_[kModeOffset] = static_cast<std::uint8_t>(bits.csl | bits.csd << 1);
  store(trace_, kIpOffset, ip);
  int status = pt_insn_sync_set(decoder_.get(), 0);
  for (pt_event event{}; status >= 0 && (status & pts_event_pending) != 0;)
    status = pt_insn_event(decoder_.get(), &event, sizeof(event));

  for (std::size_t count = 0, offset = 0; count < kMostInstructions && offset < limit; ++count) {
    // Of an indirect branch it cannot find the target, but it has described it by then.
    pt_insn instruction{};
    const bool direct = pt_insn_next(decoder_.get(), &instruction, sizeof(instruction)) >= 0;
    if (instruction.iclass == ptic_error) return {count == 0 ? Exit::kBadCode : Exit::kFall};
    lengths.push_back(instruction.size);
    offset += instruction.size;
    const Exit exit = exit_of(instruction.iclass, direct);
    if (exit == Exit::kFall) continue;
    if (!direct) return {exit};
    code_ = {};
    pt_insn_next(decoder_.get(), &instruction, sizeof(instruction));
    return {exit, instruction.ip};
  }
  return {};
}

}  // namespace itrace::decode
