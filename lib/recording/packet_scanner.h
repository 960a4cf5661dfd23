// Reads Intel PT without the code that it ran: where its PSBs are, what time it is, and where
// decoding can begin again.
#pragma once

#include <intel-pt.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "lib/base/bytes.h"
#include "lib/recording/recording.h"

namespace itrace::decode {

// libipt's view of `trace`, with the CPU's errata and clock ratios.
pt_config make_pt_config(const TraceSetup& setup, Bytes trace);

// A TSC packet holds 56 bits. `reference` is a whole value from about the same time, or zero.
std::uint64_t whole_tsc(std::uint64_t tsc, std::uint64_t reference);

inline bool in_kernel(std::uint64_t address) { return address >> 63 != 0; }

// A PSB, with the packets up to its PSBEND.
struct SyncPoint {
  std::size_t offset = 0;
  std::size_t size = 0;
  std::optional<std::uint64_t> tsc;
};

// The first intact one at or after `from`.
std::optional<SyncPoint> find_sync_point(Bytes trace, std::size_t from);

// The values of all TSC packets, up to the first packet that is damaged.
std::vector<std::uint64_t> list_tscs(Bytes trace);

// Sets the stream's start and end from its first and last timing packets.
void measure_stream(const TraceSetup& setup, TraceStream& stream);

class PacketScanner {
 public:
  // A place at which decoding can begin: a PSB, the end of an overflow, or a return from the
  // kernel. Other branches will not do: a CPU may defer their packets past later ones.
  struct Anchor {
    std::uint64_t ip = 0;
    std::size_t end = 0;  // The offset after its packet.
    bool is_psb = false;  // And so it has a time of its own.
  };

  static constexpr std::size_t kMaxReturns = 64;
  static constexpr std::size_t kMaxPreamble = 64 + 9 * kMaxReturns;

  // `trace` starts with a PSB.
  PacketScanner(const TraceSetup& setup, Bytes trace);

  // Null at the end of the trace. After a damaged packet it goes on at the next PSB.
  std::optional<Anchor> next();
  // As of the last anchor, to the last TSC or MTC packet.
  std::optional<std::uint64_t> tsc() const { return tsc_; }

  // Packets that put a fresh decoder in the state at the last anchor: a PSB at `path[0]`, and an
  // indirect branch to each further address. `path` ends with the anchor's IP.
  std::string preamble(std::span<const std::uint64_t> path) const;

 private:
  bool read(pt_packet& packet);
  void keep_time(const pt_packet& packet);
  bool update_ip(const pt_packet_ip& packet);
  Anchor anchor(bool is_psb = false) const;
  bool enable_follows();

  const TraceSetup& setup_;
  Bytes trace_;
  bool psb_may_precede_enable_;
  std::unique_ptr<pt_packet_decoder, void (*)(pt_packet_decoder*)> decoder_;
  std::uint64_t last_ip_ = 0;
  pt_packet_mode_exec mode_ = pt_set_exec_mode(ptem_64bit);
  std::uint8_t bus_ratio_ = 0;
  std::optional<std::uint64_t> tsc_;
  // The crystal clock's low bits at its last known tick, and how long before `tsc_` that was.
  std::optional<std::uint32_t> crystal_;
  std::uint16_t since_crystal_ = 0;
  bool crystal_from_mtc_ = false;
};

}  // namespace itrace::decode
