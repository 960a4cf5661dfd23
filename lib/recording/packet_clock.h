// The time that Intel PT's timing packets tell, in ticks of the TSC.
#pragma once

#include <intel-pt.h>

#include <algorithm>
#include <cstdint>

#include "lib/recording/recording.h"

namespace itrace::decode {

// A TSC packet sets it, each MTC moves it on by ticks of the crystal, and each CYC by cycles of the
// core, whose length is measured from one MTC to the next.
class PacketClock {
 public:
  explicit PacketClock(const TraceSetup& setup) : setup_(&setup) {}

  // Zero until a TSC packet has come.
  std::uint64_t tsc() const { return base_ != 0 ? base_ + since_base_ : 0; }

  // Any packet but these two.
  void read(const pt_packet& packet);
  void crystal(std::uint8_t payload);
  void cycles(std::uint64_t count) {
    cycles_ += count;
    const std::uint64_t ticks = count * cycle_length_ >> kFraction;
    since_base_ += ticks - std::min(ticks, passed_);
    passed_ = 0;
  }

  // Cycles have gone uncounted.
  void forget_cycles() { measuring_ = false; }

 private:
  static constexpr int kFraction = 16;

  const TraceSetup* setup_;
  std::uint64_t base_ = 0;  // As of the last TSC packet or known tick of the crystal.
  std::uint64_t since_base_ = 0;
  std::uint32_t crystal_ = 0;
  int crystal_bits_ = 0;            // How many of its low bits are known.
  std::uint64_t cycle_length_ = 0;  // In ticks, with kFraction bits behind the point.
  std::uint64_t passed_ = 0;        // What MTCs have already told of the next CYC's span.
  bool measuring_ = false;          // Since an MTC, from which these two count.
  std::uint64_t cycles_ = 0;
  std::uint64_t ticks_ = 0;
  std::uint8_t bus_ratio_ = 0;
};

}  // namespace itrace::decode
