#include "daemon/sources/pt/psb.h"

#include <intel-pt.h>

#include <memory>
#include <optional>

namespace itrace {
namespace {

struct Stamps {
  std::optional<std::uint64_t> psb;
  std::uint64_t last_quiet = 0;
};

// Reads the TSC packets from a PSB up to the first sign of running code, or the next PSB.
Stamps read_stamps(pt_packet_decoder* decoder) {
  Stamps stamps;
  bool in_header = true;
  bool running = false;
  pt_packet packet{};
  while (pt_pkt_next(decoder, &packet, sizeof packet) >= 0) {
    if (packet.type == ppt_psbend) in_header = false;
    if (packet.type == ppt_tsc) {
      stamps.last_quiet = packet.payload.tsc.tsc;
      if (in_header) stamps.psb = stamps.last_quiet;
    }
    running |= packet.type == ppt_fup || packet.type == ppt_tip_pge || packet.type == ppt_tnt_8 ||
               packet.type == ppt_tnt_64 || packet.type == ppt_tip || packet.type == ppt_tip_pgd ||
               packet.type == ppt_ovf;
    if (!in_header && (running || packet.type == ppt_psb)) break;
  }
  return stamps;
}

}  // namespace

std::vector<SyncPoint> find_sync_points(Bytes trace, const TimeConversion& time,
                                        std::uint64_t later_tsc, std::size_t most) {
  constexpr std::uint64_t kLap = std::uint64_t{1} << 56;
  const auto to_ns = [&](std::uint64_t low) {
    const std::uint64_t tsc = (later_tsc & ~(kLap - 1)) | low;
    return time.to_ns(tsc > later_tsc + kLap / 2 ? tsc - kLap : tsc);
  };
  pt_config config{};
  config.size = sizeof config;
  config.begin = const_cast<std::uint8_t*>(trace.data());
  config.end = config.begin + trace.size();
  const std::unique_ptr<pt_packet_decoder, decltype(&pt_pkt_free_decoder)> decoder{
      pt_pkt_alloc_decoder(&config), pt_pkt_free_decoder};
  std::vector<SyncPoint> points;
  while (decoder && points.size() < most && pt_pkt_sync_forward(decoder.get()) >= 0) {
    std::uint64_t offset = 0;
    pt_pkt_get_sync_offset(decoder.get(), &offset);
    const Stamps stamps = read_stamps(decoder.get());
    if (stamps.psb) points.push_back({offset, to_ns(*stamps.psb), to_ns(stamps.last_quiet)});
    pt_pkt_sync_set(decoder.get(), offset);  // The reading may have passed the next PSB.
  }
  return points;
}

}  // namespace itrace
