#include "lib/recording/packet_scanner.h"

#include <algorithm>

#include <cstring>
#include <new>

#include "lib/recording/packet_clock.h"

namespace itrace::decode {
namespace {

constexpr std::string_view kPsb =
    "\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82";
constexpr std::size_t kMaxSyncPointSize = 512;

pt_config bare_config(Bytes trace) {
  pt_config config;
  pt_config_init(&config);
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): decoders only read.
  config.begin = const_cast<std::uint8_t*>(trace.data());
  config.end = config.begin + trace.size();
  return config;
}

std::optional<SyncPoint> read_sync_point(Bytes trace, std::size_t offset) {
  const auto decoder =
      open_packets(trace.subspan(offset, std::min(trace.size() - offset, kMaxSyncPointSize)));
  SyncPoint point{offset, 0, std::nullopt};
  pt_packet packet{};
  while (pt_pkt_next(decoder.get(), &packet, sizeof(packet)) > 0) {
    point.size += packet.size;
    switch (packet.type) {
      case ppt_psbend:
        return point;
      case ppt_ovf:
        // An overflow may take the place of the PSBEND. Only the decoder before it sees that.
      case ppt_tip:
      case ppt_tip_pge:
      case ppt_tip_pgd:
      case ppt_tnt_8:
      case ppt_tnt_64:
        return std::nullopt;
      case ppt_psb:
        if (point.size > packet.size) return std::nullopt;
        break;
      case ppt_tsc:
        point.tsc = packet.payload.tsc.tsc;
        break;
      default:
        break;
    }
  }
  return std::nullopt;
}

// libipt knows the CPUs that were out when it was released. Those that came later have kept the
// errata of their line, and a workaround costs a CPU that does not need it nothing.
pt_errata errata_of(const TraceSetup& setup) {
  pt_errata errata{};
  if (!setup.intel) return errata;
  const pt_cpu cpu{pcv_intel, setup.family, setup.model, setup.stepping};
  if (pt_cpu_errata(&errata, &cpu) >= 0) return errata;
  const auto is_one_of = [&](std::initializer_list<int> models) {
    return setup.family == 6 &&
           std::find(models.begin(), models.end(), setup.model) != models.end();
  };
  const bool is_atom = is_one_of({0xaf, 0xb6, 0xdd});
  const bool is_server = setup.family == 19 || is_one_of({0x8f, 0xad, 0xae, 0xcf});
  errata.bdm70 = errata.skd022 = is_atom ? 0 : 1;
  errata.apl11 = is_server ? 0 : 1;
  return errata;
}

std::optional<std::uint64_t> last_tsc(const TraceSetup& setup, Bytes trace) {
  for (std::size_t tail = 4096;; tail *= 4) {
    const std::size_t from = trace.size() - std::min(tail, trace.size());
    if (const auto point = find_sync_point(trace, from)) {
      const auto decoder = open_packets(trace.subspan(point->offset));
      PacketClock clock{setup};
      for (pt_packet packet{};;) {
        if (pt_pkt_next(decoder.get(), &packet, sizeof(packet)) <= 0) {
          if (pt_pkt_sync_forward(decoder.get()) < 0) break;
        } else if (packet.type == ppt_mtc) {
          clock.crystal(packet.payload.mtc.ctc);
        } else {
          clock.read(packet);
        }
      }
      return clock.tsc() != 0 ? std::optional{clock.tsc()} : std::nullopt;
    }
    if (from == 0) return std::nullopt;
  }
}

}  // namespace

PacketDecoder open_packets(Bytes trace) {
  const pt_config config = bare_config(trace);
  PacketDecoder decoder{pt_pkt_alloc_decoder(&config), pt_pkt_free_decoder};
  if (!decoder) throw std::bad_alloc();
  pt_pkt_sync_set(decoder.get(), 0);
  return decoder;
}

pt_config make_pt_config(const TraceSetup& setup, Bytes trace) {
  pt_config config = bare_config(trace);
  if (setup.intel) config.cpu = {pcv_intel, setup.family, setup.model, setup.stepping};
  config.errata = errata_of(setup);
  config.cpuid_0x15_eax = setup.tsc_ratio_denominator;
  config.cpuid_0x15_ebx = setup.tsc_ratio_numerator;
  config.mtc_freq = setup.mtc_period;
  config.nom_freq = setup.nominal_ratio;
  return config;
}

std::uint64_t whole_tsc(std::uint64_t tsc, std::uint64_t reference) {
  constexpr std::uint64_t kLap = std::uint64_t{1} << 56;
  tsc = (tsc % kLap) | (reference / kLap * kLap);
  if (tsc > reference && tsc - reference > kLap / 2 && tsc >= kLap) return tsc - kLap;
  if (tsc < reference && reference - tsc > kLap / 2) return tsc + kLap;
  return tsc;
}

std::optional<SyncPoint> find_sync_point(Bytes trace, std::size_t from) {
  while (from < trace.size()) {
    const void* found =
        ::memmem(trace.data() + from, trace.size() - from, kPsb.data(), kPsb.size());
    if (found == nullptr) break;
    from = static_cast<std::size_t>(static_cast<const std::uint8_t*>(found) - trace.data());
    // The packet before may end in the same two bytes: the PSB is the last 16 of the run.
    while (text_of(trace.subspan(from + 2)).starts_with(kPsb)) from += 2;
    if (const auto point = read_sync_point(trace, from)) return point;
    from += kPsb.size();
  }
  return std::nullopt;
}

std::vector<std::uint64_t> list_tscs(Bytes trace) {
  std::vector<std::uint64_t> values;
  const auto decoder = open_packets(trace);
  for (pt_packet packet{}; pt_pkt_next(decoder.get(), &packet, sizeof(packet)) > 0;) {
    if (packet.type == ppt_tsc) values.push_back(packet.payload.tsc.tsc);
  }
  return values;
}

void measure_stream(const TraceSetup& setup, TraceStream& stream) {
  for (const TraceStream::Piece& piece : stream.pieces) {
    const auto point = find_sync_point(piece.bytes, 0);
    if (!point) continue;
    if (!point->tsc) return;
    stream.start = stream.end = setup.time_of(whole_tsc(*point->tsc, piece.reference_tsc));
    break;
  }
  // The last PSB may lie some pieces before the end.
  std::vector<std::uint8_t> tail;
  for (auto piece = stream.pieces.rbegin(); piece != stream.pieces.rend(); ++piece) {
    constexpr std::size_t kEnough = std::size_t{1} << 20;
    const Bytes bytes = piece->bytes.last(std::min(piece->bytes.size(), kEnough));
    if (!tail.empty()) tail.insert(tail.begin(), bytes.begin(), bytes.end());
    if (const auto tsc = last_tsc(setup, tail.empty() ? bytes : Bytes{tail})) {
      stream.end = std::max(stream.start, setup.time_of(whole_tsc(*tsc, piece->reference_tsc)));
      return;
    }
    if (tail.empty()) tail.assign(bytes.begin(), bytes.end());
    if (tail.size() >= kEnough || piece - stream.pieces.rbegin() > 256) return;
  }
}

}  // namespace itrace::decode
