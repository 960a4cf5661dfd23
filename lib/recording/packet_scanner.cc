#include "lib/recording/packet_scanner.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <new>

#include "lib/recording/packet_writer.h"

namespace itrace::decode {
namespace {

constexpr std::string_view kPsb =
    "\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82";
constexpr std::size_t kMaxSyncPointSize = 512;

using PacketDecoder = std::unique_ptr<pt_packet_decoder, void (*)(pt_packet_decoder*)>;

pt_config bare_config(Bytes trace) {
  pt_config config;
  pt_config_init(&config);
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): decoders only read.
  config.begin = const_cast<std::uint8_t*>(trace.data());
  config.end = config.begin + trace.size();
  return config;
}

PacketDecoder open_packets(Bytes trace) {
  const pt_config config = bare_config(trace);
  PacketDecoder decoder{pt_pkt_alloc_decoder(&config), pt_pkt_free_decoder};
  if (!decoder) throw std::bad_alloc();
  pt_pkt_sync_set(decoder.get(), 0);
  return decoder;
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
      PacketScanner scanner{setup, trace.subspan(point->offset)};
      while (scanner.next()) {
      }
      return scanner.tsc();
    }
    if (from == 0) return std::nullopt;
  }
}

}  // namespace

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

PacketScanner::PacketScanner(const TraceSetup& setup, Bytes trace)
    : setup_(setup),
      trace_(trace),
      psb_may_precede_enable_(errata_of(setup).bdm70 != 0),
      decoder_(open_packets(trace)) {}

bool PacketScanner::read(pt_packet& packet) {
  for (;;) {
    if (pt_pkt_next(decoder_.get(), &packet, sizeof(packet)) > 0) return true;
    std::uint64_t offset = 0;
    pt_pkt_get_offset(decoder_.get(), &offset);
    const auto point = find_sync_point(trace_, offset + 1);
    if (!point || pt_pkt_sync_set(decoder_.get(), point->offset) < 0) return false;
  }
}

std::optional<PacketScanner::Anchor> PacketScanner::next() {
  bool in_header = false;
  bool header_has_ip = false;
  bool after_overflow = false;
  pt_packet packet{};
  while (read(packet)) {
    switch (packet.type) {
      case ppt_psb:
        last_ip_ = 0;
        in_header = true;
        header_has_ip = false;
        break;
      case ppt_psbend:
        if (in_header && header_has_ip && !enable_follows()) return anchor(true);
        in_header = false;
        break;
      case ppt_ovf:
        in_header = false;
        after_overflow = true;
        break;
      case ppt_fup:
        if (!update_ip(packet.payload.ip)) break;
        if (after_overflow && !in_header) return anchor();
        header_has_ip = in_header;
        break;
      case ppt_tip: {
        const bool was_in_kernel = in_kernel(last_ip_);
        if (update_ip(packet.payload.ip) && was_in_kernel && !in_kernel(last_ip_)) return anchor();
        break;
      }
      case ppt_tip_pge:
        if (update_ip(packet.payload.ip)) return anchor();
        break;
      case ppt_tip_pgd:
        update_ip(packet.payload.ip);
        after_overflow = false;
        break;
      case ppt_mode:
        if (packet.payload.mode.leaf == pt_mol_exec) mode_ = packet.payload.mode.bits.exec;
        break;
      default:
        keep_time(packet);
    }
  }
  return std::nullopt;
}

PacketScanner::Anchor PacketScanner::anchor(bool is_psb) const {
  std::uint64_t offset = 0;
  pt_pkt_get_offset(decoder_.get(), &offset);
  return {last_ip_, offset, is_psb};
}

// Erratum BDM70: a PSB just before tracing is enabled may have an IP, though no code runs yet.
bool PacketScanner::enable_follows() {
  if (!psb_may_precede_enable_) return false;
  const std::size_t end = anchor().end;
  constexpr std::array kSilent{ppt_pad, ppt_tsc, ppt_tma,  ppt_cbr, ppt_mtc,
                               ppt_cyc, ppt_pip, ppt_vmcs, ppt_mode};
  pt_packet packet{};
  while (pt_pkt_next(decoder_.get(), &packet, sizeof(packet)) > 0 &&
         std::find(kSilent.begin(), kSilent.end(), packet.type) != kSilent.end()) {
  }
  pt_pkt_sync_set(decoder_.get(), end);
  return packet.type == ppt_tip_pge;
}

void PacketScanner::keep_time(const pt_packet& packet) {
  if (packet.type == ppt_cbr) {
    bus_ratio_ = packet.payload.cbr.ratio;
  } else if (packet.type == ppt_tsc) {
    tsc_ = packet.payload.tsc.tsc;
    crystal_.reset();
  } else if (packet.type == ppt_tma && tsc_) {
    crystal_ = packet.payload.tma.ctc;
    since_crystal_ = packet.payload.tma.fc;
    crystal_from_mtc_ = false;
  } else if (packet.type == ppt_mtc && tsc_ && crystal_ && setup_.tsc_ratio_denominator != 0) {
    // An MTC holds 8 bits of the crystal clock, from the period upwards; a TMA, its low 16.
    const std::uint32_t now = std::uint32_t{packet.payload.mtc.ctc} << setup_.mtc_period;
    const int bits =
        crystal_from_mtc_ ? setup_.mtc_period + 8 : std::min(setup_.mtc_period + 8, 16);
    const std::uint64_t ticks = (now - *crystal_) & ((1U << bits) - 1);
    *tsc_ += ticks * setup_.tsc_ratio_numerator / setup_.tsc_ratio_denominator - since_crystal_;
    crystal_ = now;
    since_crystal_ = 0;
    crystal_from_mtc_ = true;
  }
}

bool PacketScanner::update_ip(const pt_packet_ip& packet) {
  const auto replace_low = [&](int bits) {
    last_ip_ = (last_ip_ >> bits << bits) | packet.ip;
    return true;
  };
  switch (packet.ipc) {
    case pt_ipc_update_16:
      return replace_low(16);
    case pt_ipc_update_32:
      return replace_low(32);
    case pt_ipc_update_48:
      return replace_low(48);
    case pt_ipc_sext_48:
      last_ip_ = (packet.ip >> 47 & 1) != 0 ? ~std::uint64_t{0} : 0;
      return replace_low(48);
    case pt_ipc_full:
      last_ip_ = packet.ip;
      return true;
    default:
      return false;
  }
}

std::string PacketScanner::preamble(std::span<const std::uint64_t> path) const {
  PacketWriter writer;
  pt_packet packet{};
  writer.put(ppt_psb);
  if (tsc_) writer.tsc(*tsc_);
  if (tsc_ && crystal_) {
    packet.type = ppt_tma;
    packet.payload.tma = {static_cast<std::uint16_t>(*crystal_), since_crystal_};
    writer.put(packet);
  }
  if (bus_ratio_ != 0) {
    packet.type = ppt_cbr;
    packet.payload.cbr.ratio = bus_ratio_;
    writer.put(packet);
  }
  writer.mode(pt_get_exec_mode(&mode_));
  writer.ip(ppt_fup, path.front());
  writer.put(ppt_psbend);
  for (const std::uint64_t ip : path.subspan(1)) writer.ip(ppt_tip, ip);
  return writer.bytes();
}

}  // namespace itrace::decode
