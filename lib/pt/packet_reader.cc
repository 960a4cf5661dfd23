#include "lib/pt/packet_reader.h"

#include <algorithm>
#include <array>
#include <utility>

namespace itrace::decode {

PacketReader::PacketReader(const TraceSetup& setup, Bytes trace)
    : trace_(trace),
      at_(trace.data()),
      end_(trace.data() + trace.size()),
      decoder_(open_packets(trace)),
      errata_(make_pt_config(setup, trace).errata),
      clock_(setup) {}

std::optional<PacketReader::Event> PacketReader::read_rare() {
  // Erratum SKD007: an overflow may take the place of a CYC's second byte.
  if (errata_.skd007 != 0 && (*at_ & 7) == 7 && end_ - at_ > 2 && at_[1] == 0x02 && at_[2] == 0xf3)
    ++at_;
  pt_packet packet{};
  pt_pkt_sync_set(decoder_.get(), static_cast<std::uint64_t>(at_ - trace_.data()));
  const int size = pt_pkt_next(decoder_.get(), &packet, sizeof(packet));
  // A stray last byte, such as an editor's newline, hides nothing once tracing has stopped.
  if (size == -pte_eos || (!enabled_ && at_ + 1 == end_)) {
    at_ = end_;
    return Event::kEnd;
  }
  if (size <= 0) return damaged(pt_errstr(pt_errcode(size)));
  at_ += size;

  switch (packet.type) {
    case ppt_psb:
      in_header_ = true;
      has_ip_ = false;
      ip_ = 0;
      break;
    case ppt_psbend:
      if (std::exchange(in_header_, false) && has_ip_) return Event::kSync;
      break;
    case ppt_ovf:
      in_header_ = aborting_ = enabled_ = false;
      awaits_place_ = true;
      from_.reset();
      ip_ = 0;
      clock_.forget_cycles();
      return Event::kOverflow;
    case ppt_mode:
      if (packet.payload.mode.leaf == pt_mol_exec) {
        const pt_exec_mode mode = pt_get_exec_mode(&packet.payload.mode.bits.exec);
        if (in_header_) mode_ = mode;
        if (!in_header_) next_mode_ = mode;
      } else if (!in_header_ && enabled_) {
        (packet.payload.mode.bits.tsx.abrt != 0 ? aborting_ : awaits_place_) = true;
      }
      break;
    case ppt_exstop:
      awaits_place_ |= packet.payload.exstop.ip != 0;
      break;
    case ppt_ptw:
      awaits_place_ |= packet.payload.ptw.ip != 0;
      break;
    case ppt_mtc:
      clock_.crystal(packet.payload.mtc.ctc);
      break;
    case ppt_cyc:
      clock_.cycles(packet.payload.cyc.value);
      break;
    case ppt_fup:
      return read_fup(packet.payload.ip);
    case ppt_tnt_8:
    case ppt_tnt_64:
    case ppt_tip:
    case ppt_tip_pge:
    case ppt_tip_pgd:
      return read_flow(packet);
    default:
      clock_.read(packet);
  }
  return std::nullopt;
}

std::optional<PacketReader::Event> PacketReader::read_flow(const pt_packet& packet) {
  if (in_header_) return damaged("a branch inside a PSB");
  if (packet.type == ppt_tnt_8 || packet.type == ppt_tnt_64) {
    bits_ = std::uint64_t{1} << packet.payload.tnt.bit_size | packet.payload.tnt.payload;
    return bits_ > 1 ? std::optional{Event::kBits} : std::nullopt;
  }
  set_ip(packet.payload.ip.ipc, packet.payload.ip.ip);
  mode_ = std::exchange(next_mode_, std::nullopt).value_or(mode_);
  const auto from = std::exchange(from_, std::nullopt);
  const bool aborted = std::exchange(aborting_, false);
  last_from_ = from.value_or(0);
  awaits_place_ = false;
  enabled_ = packet.type != ppt_tip_pgd;
  if (!enabled_) return from ? Event::kPause : Event::kDisable;
  if (!has_ip_) return damaged("a branch without its address");
  if (packet.type == ppt_tip_pge) return Event::kEnable;
  if (!from) return Event::kTarget;
  return aborted ? Event::kAbort : Event::kInterrupt;
}

std::optional<PacketReader::Event> PacketReader::read_fup(const pt_packet_ip& packet) {
  // Erratum BDM70: a PSB just before tracing is enabled may have an IP, though no code runs yet.
  if (in_header_ && errata_.bdm70 != 0 && !enabled_ && enable_follows()) return std::nullopt;
  set_ip(packet.ipc, packet.ip);
  if (in_header_) {
    enabled_ |= has_ip_;
    awaits_place_ = false;
    return std::nullopt;
  }
  if (std::exchange(awaits_place_, false)) {
    mode_ = std::exchange(next_mode_, std::nullopt).value_or(mode_);
    enabled_ |= has_ip_;
    return has_ip_ ? std::optional{Event::kPass} : std::nullopt;
  }
  if (!has_ip_) return damaged("an interrupt without its address");
  if (!from_) from_ = ip_;
  return std::nullopt;
}

bool PacketReader::enable_follows() {
  constexpr std::array kSilent{ppt_pad, ppt_tsc, ppt_tma,  ppt_cbr,  ppt_mtc, ppt_psbend,
                               ppt_cyc, ppt_pip, ppt_vmcs, ppt_mode, ppt_mnt};
  pt_packet packet{};
  while (pt_pkt_next(decoder_.get(), &packet, sizeof(packet)) > 0) {
    if (std::find(kSilent.begin(), kSilent.end(), packet.type) == kSilent.end())
      return packet.type == ppt_tip_pge;
  }
  return false;
}

PacketReader::Event PacketReader::damaged(const char* what) {
  const auto point = find_sync_point(trace_, static_cast<std::size_t>(at_ - trace_.data()));
  at_ = point ? trace_.data() + point->offset : end_;
  in_header_ = enabled_ = awaits_place_ = aborting_ = false;
  from_.reset();
  damage_ = what;
  return Event::kDamaged;
}

}  // namespace itrace::decode
