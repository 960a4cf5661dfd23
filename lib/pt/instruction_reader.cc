#include "lib/pt/instruction_reader.h"

#include <algorithm>
#include <new>

#include "lib/arch/x86/instruction.h"
#include "lib/recording/packet_scanner.h"

namespace itrace::decode {
namespace {

constexpr std::size_t kModeOffset = 17;

}  // namespace

InstructionReader::InstructionReader()
    : trace_{0x02, 0x82, 0x02, 0x82, 0x02, 0x82, 0x02, 0x82,  //
             0x02, 0x82, 0x02, 0x82, 0x02, 0x82, 0x02, 0x82,  // PSB
             0x99, 0x01,                                      // MODE.Exec
             0x3d, 0x00, 0x10,                                // FUP 0x1000
             0x02, 0x23} {                                    // PSBEND
  const pt_config config = make_pt_config({}, trace_);
  decoder_.reset(pt_insn_alloc_decoder(&config));
  if (!decoder_) throw std::bad_alloc();
  pt_image_set_callback(
      pt_insn_get_image(decoder_.get()),
      [](std::uint8_t* buffer, std::size_t size, const pt_asid*, std::uint64_t ip, void* context) {
        const Bytes code = *static_cast<const Bytes*>(context);
        if (ip != 0x1000 || code.empty()) return -int{pte_nomap};
        size = std::min(size, code.size());
        std::copy_n(code.begin(), size, buffer);
        return static_cast<int>(size);
      },
      &code_);
}

Instruction InstructionReader::decode(Bytes code, pt_exec_mode mode) {
  code_ = code;
  const pt_packet_mode_exec bits = pt_set_exec_mode(mode);
  trace_[kModeOffset] = static_cast<std::uint8_t>(bits.csl | bits.csd << 1);
  int status = pt_insn_sync_set(decoder_.get(), 0);
  pt_event event{};
  while (status >= 0 && (status & pts_event_pending) != 0) {
    status = pt_insn_event(decoder_.get(), &event, sizeof(event));
  }
  // For a branch this fails to find where it leads, but only after describing it.
  pt_insn instruction{};
  pt_insn_next(decoder_.get(), &instruction, sizeof(instruction));
  if (instruction.iclass == ptic_error) return {};
  const bool branches = instruction.iclass != ptic_other && instruction.iclass != ptic_cond_jump;
  return {instruction.size, instruction.iclass,
          branches && x86::is_indirect(code, mode == ptem_64bit)};
}

}  // namespace itrace::decode
