// Turns Intel PT packets into what they say about the flow of control, and keeps their time.
#pragma once

#include <intel-pt.h>

#include <cstdint>
#include <optional>

#include "lib/base/bytes.h"
#include "lib/recording/packet_clock.h"
#include "lib/recording/packet_scanner.h"

namespace itrace::decode {

// The frequent packets are read here, and the rest by libipt.
class PacketReader {
 public:
  enum class Event : std::uint8_t {
    kBits,       // Conditional branches and compressed returns: bits().
    kTarget,     // An indirect branch leads to ip().
    kEnable,     // Tracing begins at ip().
    kDisable,    // It ends at a branch: one to ip(), or else one into the kernel.
    kPause,      // It ends before from() has run.
    kInterrupt,  // Before from() has run, control goes to ip().
    kAbort,      // Likewise, for a transaction that fails.
    kPass,       // Control comes by ip().
    kSync,       // Likewise, at a PSB.
    kOverflow,   // Packets are missing.
    kDamaged,    // What follows is from the next PSB on.
    kEnd,
  };

  // `trace` starts with a PSB.
  PacketReader(const TraceSetup& setup, Bytes trace);

  Event next() {
    constexpr std::ptrdiff_t kLongestTip = 9;
    while (end_ - at_ >= kLongestTip) {
      const std::uint8_t head = *at_;
      if ((head & 1) == 0 && head > 2) {
        ++at_;
        bits_ = head >> 1U;
        return Event::kBits;
      }
      if (head == 0) {
        ++at_;
      } else if (head == kMtc) {
        clock_.crystal(at_[1]);
        at_ += 2;
      } else if ((head & 7) == 3) {
        clock_.cycles(head >> 3U);
        ++at_;
      } else if (!from_ && !next_mode_ && enabled_ &&
                 (head == kTip16 || head == kTip32 || head == kTip48)) {
        const int size = head >> 5 << 1;
        const std::uint64_t low = load<std::uint64_t>({at_ + 1, 8}, 0);
        at_ += 1 + size;
        set_ip(static_cast<pt_ip_compression>(head >> 5), low & ~(~std::uint64_t{0} << 8 * size));
        return Event::kTarget;
      } else if (const auto event = read_rare()) {
        return *event;
      }
    }
    while (at_ != end_) {
      if (const auto event = read_rare()) return *event;
    }
    return Event::kEnd;
  }

  // The oldest is the highest, below a leading one.
  std::uint64_t bits() const { return bits_; }
  bool has_ip() const { return has_ip_; }
  std::uint64_t ip() const { return ip_; }
  std::uint64_t from() const { return last_from_; }
  // That of ip().
  pt_exec_mode mode() const { return mode_; }
  std::uint64_t tsc() const { return clock_.tsc(); }
  // Of kDamaged.
  const char* damage() const { return damage_; }
  const pt_errata& errata() const { return errata_; }

 private:
  static constexpr std::uint8_t kMtc = 0x59, kTip16 = 0x2d, kTip32 = 0x4d, kTip48 = 0x6d;

  void set_ip(pt_ip_compression compression, std::uint64_t low) {
    has_ip_ = compression != pt_ipc_suppressed;
    switch (compression) {
      case pt_ipc_update_16:
        ip_ = ip_ >> 16 << 16 | low;
        break;
      case pt_ipc_update_32:
        ip_ = ip_ >> 32 << 32 | low;
        break;
      case pt_ipc_update_48:
        ip_ = ip_ >> 48 << 48 | low;
        break;
      case pt_ipc_sext_48:
        ip_ = static_cast<std::uint64_t>(static_cast<std::int64_t>(low << 16) >> 16);
        break;
      case pt_ipc_full:
        ip_ = low;
        break;
      case pt_ipc_suppressed:
        break;
    }
  }

  std::optional<Event> read_rare();
  std::optional<Event> read_flow(const pt_packet& packet);
  std::optional<Event> read_fup(const pt_packet_ip& packet);
  bool enable_follows();
  Event damaged(const char* what);

  Bytes trace_;
  const std::uint8_t* at_;
  const std::uint8_t* end_;
  PacketDecoder decoder_;
  pt_errata errata_;
  PacketClock clock_;

  std::uint64_t bits_ = 0;
  std::uint64_t ip_ = 0;
  bool has_ip_ = false;
  pt_exec_mode mode_ = ptem_64bit;
  std::optional<pt_exec_mode> next_mode_;  // From the next TIP on.
  std::optional<std::uint64_t> from_;      // A FUP that awaits its TIP.
  std::uint64_t last_from_ = 0;
  bool in_header_ = false;
  bool enabled_ = false;
  bool awaits_place_ = false;  // The next FUP only says where the packet before it happened.
  bool aborting_ = false;
  const char* damage_ = "";
};

}  // namespace itrace::decode
