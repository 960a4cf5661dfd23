#include "lib/recording/packet_writer.h"

#include <new>
#include <utility>

#include "lib/recording/packet_scanner.h"

namespace itrace::decode {
namespace {

constexpr std::uint8_t kBitsInShortTnt = 6;

pt_packet packet_of(pt_packet_type type) {
  pt_packet packet{};
  packet.type = type;
  return packet;
}

}  // namespace

PacketWriter::PacketWriter() {
  const pt_config config = make_pt_config({}, scratch_);
  encoder_.reset(pt_alloc_encoder(&config));
  if (!encoder_) throw std::bad_alloc();
}

void PacketWriter::encode(const pt_packet& packet) {
  pt_enc_sync_set(encoder_.get(), 0);
  const int size = pt_enc_next(encoder_.get(), &packet);
  if (size > 0) bytes_ += text_of(Bytes{scratch_}.first(static_cast<std::size_t>(size)));
}

void PacketWriter::flush_bits() {
  if (bits_.bit_size == 0) return;
  pt_packet packet = packet_of(ppt_tnt_8);
  packet.payload.tnt = std::exchange(bits_, {});
  encode(packet);
}

void PacketWriter::put(pt_packet_type type) { put(packet_of(type)); }

void PacketWriter::put(const pt_packet& packet) {
  flush_bits();
  if (packet.type == ppt_psb || packet.type == ppt_ovf) last_ip_.reset();
  encode(packet);
}

void PacketWriter::tsc(std::uint64_t value) {
  pt_packet packet = packet_of(ppt_tsc);
  packet.payload.tsc.tsc = whole_tsc(value, 0);
  put(packet);
}

void PacketWriter::mode(pt_exec_mode mode) {
  pt_packet packet = packet_of(ppt_mode);
  packet.payload.mode.leaf = pt_mol_exec;
  packet.payload.mode.bits.exec = pt_set_exec_mode(mode);
  put(packet);
}

void PacketWriter::ip(pt_packet_type type, std::optional<std::uint64_t> address) {
  pt_packet packet = packet_of(type);
  if (address) {
    const std::uint64_t changed = last_ip_ ? *last_ip_ ^ *address : ~std::uint64_t{0};
    packet.payload.ip = {pt_ipc_full, *address};
    if (changed >> 32 == 0) packet.payload.ip = {pt_ipc_update_32, *address & 0xffffffff};
    if (changed >> 16 == 0) packet.payload.ip = {pt_ipc_update_16, *address & 0xffff};
    last_ip_ = address;
  }
  put(packet);
}

void PacketWriter::taken(bool bit) {
  bits_.payload = bits_.payload << 1 | (bit ? 1 : 0);
  if (++bits_.bit_size == kBitsInShortTnt) flush_bits();
}

}  // namespace itrace::decode
