// Writes Intel PT packets, with libipt's encoder.
#pragma once

#include <intel-pt.h>

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

namespace itrace::decode {

class PacketWriter {
 public:
  PacketWriter();
  PacketWriter(const PacketWriter&) = delete;
  PacketWriter& operator=(const PacketWriter&) = delete;

  // A packet that has no payload.
  void put(pt_packet_type type);
  void put(const pt_packet& packet);
  void tsc(std::uint64_t value);
  void mode(pt_exec_mode mode);
  // A FUP or one of the TIPs, compressed against the one before. Null leaves the IP out.
  void ip(pt_packet_type type, std::optional<std::uint64_t> address);
  // Bits are held back until they fill a packet, or another packet follows.
  void taken(bool bit);

  // What has been written. The caller may take from it.
  std::string& bytes() { return bytes_; }

 private:
  void encode(const pt_packet& packet);
  void flush_bits();

  std::array<std::uint8_t, 32> scratch_{};
  std::unique_ptr<pt_encoder, void (*)(pt_encoder*)> encoder_{nullptr, pt_free_encoder};
  std::string bytes_;
  pt_packet_tnt bits_{};
  std::optional<std::uint64_t> last_ip_;
};

}  // namespace itrace::decode
