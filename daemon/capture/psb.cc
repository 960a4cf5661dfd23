#include "daemon/capture/psb.h"

#include <intel-pt.h>

#include <memory>
#include <optional>

namespace itrace {
namespace {

std::optional<std::uint64_t> tsc_of_psb(pt_packet_decoder* decoder) {
  constexpr int kLongestHeader = 256;  // Packets, padding included.
  pt_packet packet{};
  for (int count = 0; count < kLongestHeader; ++count) {
    if (pt_pkt_next(decoder, &packet, sizeof packet) < 0 || packet.type == ppt_psbend) break;
    if (packet.type == ppt_tsc) return packet.payload.tsc.tsc;
  }
  return std::nullopt;
}

}  // namespace

std::vector<SyncPoint> find_sync_points(Bytes trace, const TimeConversion& time,
                                        std::uint64_t later_tsc, std::size_t most) {
  constexpr std::uint64_t kLap = std::uint64_t{1} << 56;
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
    const auto low = tsc_of_psb(decoder.get());
    if (!low) continue;
    std::uint64_t tsc = (later_tsc & ~(kLap - 1)) | *low;
    if (tsc > later_tsc + kLap / 2) tsc -= kLap;
    points.push_back({offset, time.to_ns(tsc)});
  }
  return points;
}

std::uint64_t read_tsc() { return __builtin_ia32_rdtsc(); }

}  // namespace itrace
