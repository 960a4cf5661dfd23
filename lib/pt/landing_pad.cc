// libdw reads the unwinding rules of .eh_frame, but not the call-site tables that it points to.
#include "lib/pt/landing_pad.h"

#include <dwarf.h>

#include "lib/recording/code_file.h"
#include "lib/recording/elf_layout.h"

namespace itrace::decode {
namespace {

constexpr int kMaxCallSites = 1 << 16;

// Reads a file by the addresses that it was linked at. Outside the file it reads zeros.
class Cursor {
 public:
  Cursor(Bytes file, const ElfLayout& layout, std::uint64_t address)
      : address_(address), word_(layout.is_64_bit ? 8 : 4) {
    for (const ElfLayout::Load& part : layout.loads) {
      if (address - part.address >= part.file_size) continue;
      bytes_ = file.subspan(part.file_offset, part.file_size);
      base_ = part.address;
    }
  }

  std::uint64_t address() const { return address_; }
  void skip(std::uint64_t size) { address_ += size; }

  template <typename T>
  T next() {
    address_ += sizeof(T);
    return load<T>(bytes_, address_ - sizeof(T) - base_);
  }

  std::string_view text() {
    const std::string_view value = load_string(bytes_, address_ - base_).substr(0, 16);
    skip(value.size() + 1);
    return value;
  }

  std::uint64_t leb128() {
    std::uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const auto byte = next<std::uint8_t>();
      value |= std::uint64_t{byte & 0x7fU} << shift;
      if (byte < 0x80) break;
    }
    return value;
  }

  std::uint64_t pointer(std::uint8_t encoding) {
    const std::uint64_t place = address_;
    std::uint64_t value = 0;
    switch (encoding & 0x0f) {
      case DW_EH_PE_uleb128:
        value = leb128();
        break;
      case DW_EH_PE_udata4:
        value = next<std::uint32_t>();
        break;
      case DW_EH_PE_sdata4:
        value = static_cast<std::uint64_t>(std::int64_t{next<std::int32_t>()});
        break;
      default:
        value = word_ == 8 ? next<std::uint64_t>() : next<std::uint32_t>();
    }
    return value != 0 && (encoding & 0x70) == DW_EH_PE_pcrel ? place + value : value;
  }

 private:
  Bytes bytes_;
  std::uint64_t base_ = 0;
  std::uint64_t address_;
  int word_;
};

class ExceptionTables {
 public:
  ExceptionTables(Bytes file, const ElfLayout& layout) : file_(file), layout_(layout) {}

  std::optional<std::uint64_t> landing_pad(std::uint64_t call) const {
    const auto entry = layout_.unwind_index != 0 ? find_entry(call) : scan_for_entry(call);
    if (!entry) return std::nullopt;
    Cursor fde = at(*entry + 4);
    const Encodings encodings = read_cie(*entry + 4 - fde.next<std::uint32_t>());
    if (encodings.table == DW_EH_PE_omit) return std::nullopt;
    const std::uint64_t function = fde.pointer(encodings.code);
    fde.pointer(encodings.code);  // The function's size.
    fde.leb128();                 // The augmentation's size.
    const std::uint64_t table = fde.pointer(encodings.table);
    return table != 0 ? search_call_sites(at(table), function, call) : std::nullopt;
  }

 private:
  struct Encodings {
    std::uint8_t code = DW_EH_PE_absptr;
    std::uint8_t table = DW_EH_PE_omit;
  };

  Cursor at(std::uint64_t address) const { return {file_, layout_, address}; }

  // The last FDE that starts at or before `address`, from the sorted table in .eh_frame_hdr.
  std::optional<std::uint64_t> find_entry(std::uint64_t address) const {
    const std::uint64_t index = layout_.unwind_index;
    Cursor header = at(index);
    const auto [version, frames, count, table] = header.next<std::array<std::uint8_t, 4>>();
    if (version != 1 || table != (DW_EH_PE_datarel | DW_EH_PE_sdata4)) return std::nullopt;
    header.pointer(frames);
    std::optional<std::uint64_t> found;
    for (std::uint64_t low = 0, high = header.pointer(count); low < high;) {
      const std::uint64_t middle = low + (high - low) / 2;
      Cursor row = at(header.address() + middle * 8);
      if (index + row.pointer(DW_EH_PE_sdata4) > address) {
        high = middle;
      } else {
        found = index + row.pointer(DW_EH_PE_sdata4);
        low = middle + 1;
      }
    }
    return found;
  }

  // A static program has no sorted table.
  std::optional<std::uint64_t> scan_for_entry(std::uint64_t address) const {
    for (std::uint64_t entry = layout_.unwind_table; entry != 0;) {
      Cursor fields = at(entry);
      const auto [length, to_cie] = fields.next<std::array<std::uint32_t, 2>>();
      if (length == 0) break;
      if (to_cie != 0) {
        const std::uint8_t encoding = read_cie(entry + 4 - to_cie).code;
        const std::uint64_t start = fields.pointer(encoding);
        if (address - start < fields.pointer(encoding & 0x0f)) return entry;
      }
      entry += std::uint64_t{length} + 4;
    }
    return std::nullopt;
  }

  Encodings read_cie(std::uint64_t address) const {
    Cursor cie = at(address + 9);  // Past its length, id and version.
    const std::string_view augmentation = cie.text();
    // Two alignments, the return address's register, and the augmentation's size.
    for (int i = 0; i < 4; ++i) cie.leb128();
    Encodings encodings;
    for (const char letter : augmentation) {
      if (letter == 'P') cie.pointer(cie.next<std::uint8_t>());
      if (letter == 'L') encodings.table = cie.next<std::uint8_t>();
      if (letter == 'R') encodings.code = cie.next<std::uint8_t>();
    }
    return encodings;
  }

  static std::optional<std::uint64_t> search_call_sites(Cursor table, std::uint64_t function,
                                                        std::uint64_t call) {
    const auto base_encoding = table.next<std::uint8_t>();
    const std::uint64_t base =
        base_encoding == DW_EH_PE_omit ? function : table.pointer(base_encoding);
    if (table.next<std::uint8_t>() != DW_EH_PE_omit) table.leb128();  // Where the types are.
    const auto encoding = table.next<std::uint8_t>();
    const std::uint64_t size = table.leb128();
    const std::uint64_t first = table.address();
    for (int i = 0; i < kMaxCallSites && table.address() - first < size; ++i) {
      const std::uint64_t start = function + table.pointer(encoding);
      const std::uint64_t length = table.pointer(encoding);
      const std::uint64_t pad = table.pointer(encoding);
      table.leb128();  // The action.
      if (call - start < length) return pad != 0 ? std::optional{base + pad} : std::nullopt;
    }
    return std::nullopt;
  }

  Bytes file_;
  const ElfLayout& layout_;
};

}  // namespace

std::optional<std::uint64_t> landing_pad(AddressSpace space, std::uint64_t return_address) {
  const std::uint64_t call = return_address - 1;
  const Segment* segment = space.find(call);
  if (segment == nullptr) return std::nullopt;
  const Bytes file = segment->file->bytes();
  const ElfLayout layout = ElfLayout::of(file);
  for (const ElfLayout::Load& part : layout.loads) {
    const std::uint64_t offset = segment->offset_of(call) - part.file_offset;
    if (offset >= part.file_size) continue;
    const std::uint64_t linked = part.address + offset;
    const auto pad = ExceptionTables{file, layout}.landing_pad(linked);
    if (pad) return *pad - linked + call;
  }
  return std::nullopt;
}

}  // namespace itrace::decode
