// Reads Intel PT without the code that it ran: where its PSBs are, and what time it is.
#pragma once

#include <intel-pt.h>

#include <cstdint>
#include <memory>
#include <optional>

#include <vector>

#include "lib/base/bytes.h"
#include "lib/recording/recording.h"

namespace itrace::decode {

// libipt's view of `trace`, with the CPU's errata and clock ratios.
pt_config make_pt_config(const TraceSetup& setup, Bytes trace);

using PacketDecoder = std::unique_ptr<pt_packet_decoder, void (*)(pt_packet_decoder*)>;
// At the start of `trace`.
PacketDecoder open_packets(Bytes trace);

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

}  // namespace itrace::decode
