#include "lib/recording/packet_clock.h"

namespace itrace::decode {

void PacketClock::read(const pt_packet& packet) {
  constexpr int kBitsInTma = 16;
  if (packet.type == ppt_tsc) {
    base_ = packet.payload.tsc.tsc;
    since_base_ = passed_ = 0;
    crystal_bits_ = 0;
    measuring_ = false;
  } else if (packet.type == ppt_tma && crystal_bits_ == 0 && base_ > packet.payload.tma.fc) {
    base_ -= packet.payload.tma.fc;
    since_base_ += packet.payload.tma.fc;
    crystal_ = packet.payload.tma.ctc;
    crystal_bits_ = std::min(setup_->mtc_period + 8, kBitsInTma);
  } else if (packet.type == ppt_cbr && packet.payload.cbr.ratio != 0 &&
             packet.payload.cbr.ratio != bus_ratio_) {
    bus_ratio_ = packet.payload.cbr.ratio;
    cycle_length_ = (std::uint64_t{setup_->nominal_ratio} << kFraction) / bus_ratio_;
    measuring_ = false;
  }
}

// An MTC holds 8 bits of the crystal's count, from the period upwards.
void PacketClock::crystal(std::uint8_t payload) {
  if (crystal_bits_ == 0 || setup_->tsc_ratio_denominator == 0) return;
  const int period = setup_->mtc_period % 16;
  const std::uint32_t now = std::uint32_t{payload} << period;
  const std::uint64_t beats = (now - crystal_) & ((1U << crystal_bits_) - 1);
  const std::uint64_t ticks = beats * setup_->tsc_ratio_numerator / setup_->tsc_ratio_denominator;
  crystal_ = now;
  crystal_bits_ = period + 8;
  base_ += ticks;
  passed_ = since_base_ == 0 ? passed_ + ticks : 0;
  since_base_ = 0;

  ticks_ += ticks;
  if (measuring_ && cycles_ == 0) return;
  if (measuring_) cycle_length_ = (ticks_ << kFraction) / cycles_;
  measuring_ = true;
  cycles_ = ticks_ = 0;
}

}  // namespace itrace::decode
