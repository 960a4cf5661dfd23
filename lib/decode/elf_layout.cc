#include "lib/decode/elf_layout.h"

#include <elf.h>

#include <algorithm>

#include "lib/base/text.h"

namespace itrace::decode {
namespace {

constexpr std::size_t kMaxHeaders = 256;

template <typename SectionHeader, typename FileHeader>
std::uint64_t address_of_section(Bytes file, const FileHeader& header, std::string_view name) {
  const auto section = [&](std::size_t index) {
    return load<SectionHeader>(file, header.e_shoff + index * sizeof(SectionHeader));
  };
  const std::uint64_t names = section(header.e_shstrndx).sh_offset;
  for (std::size_t i = 0; i < std::min<std::size_t>(header.e_shnum, kMaxHeaders); ++i) {
    if (load_string(file, names + section(i).sh_name) == name) return section(i).sh_addr;
  }
  return 0;
}

template <typename FileHeader, typename ProgramHeader, typename SectionHeader>
void read_headers(Bytes file, ElfLayout& layout) {
  const auto header = load<FileHeader>(file, 0);
  if (header.e_phoff > file.size()) return;
  for (std::size_t i = 0; i < std::min<std::size_t>(header.e_phnum, kMaxHeaders); ++i) {
    const auto part = load<ProgramHeader>(file, header.e_phoff + i * sizeof(ProgramHeader));
    if (part.p_offset > file.size()) continue;
    const auto size = std::min<std::uint64_t>(part.p_filesz, file.size() - part.p_offset);
    if (part.p_type == PT_LOAD) {
      layout.loads.push_back({part.p_vaddr, part.p_offset, size, (part.p_flags & PF_X) != 0});
    } else if (part.p_type == PT_GNU_EH_FRAME) {
      layout.unwind_index = part.p_vaddr;
    } else if (part.p_type == PT_NOTE && layout.build_id.empty()) {
      layout.build_id = build_id_in_notes(file.subspan(part.p_offset, size));
    }
  }
  if (layout.unwind_index == 0) {
    layout.unwind_table = address_of_section<SectionHeader>(file, header, ".eh_frame");
  }
}

}  // namespace

ElfLayout ElfLayout::of(Bytes file) {
  ElfLayout layout;
  if (!text_of(file).starts_with(ELFMAG)) return layout;
  layout.is_64_bit = load<std::uint8_t>(file, EI_CLASS) == ELFCLASS64;
  if (layout.is_64_bit) {
    read_headers<Elf64_Ehdr, Elf64_Phdr, Elf64_Shdr>(file, layout);
  } else {
    read_headers<Elf32_Ehdr, Elf32_Phdr, Elf32_Shdr>(file, layout);
  }
  std::sort(layout.loads.begin(), layout.loads.end(),
            [](const Load& a, const Load& b) { return a.address < b.address; });
  return layout;
}

std::string build_id_in_notes(Bytes notes) {
  std::uint64_t at = 0;
  while (at + sizeof(Elf64_Nhdr) <= notes.size()) {
    const auto note = load<Elf64_Nhdr>(notes, at);
    const std::uint64_t name = at + sizeof(note);
    const std::uint64_t value = name + round_up(note.n_namesz, 4);
    if (value + note.n_descsz > notes.size()) break;
    if (note.n_type == NT_GNU_BUILD_ID && load_string(notes, name) == ELF_NOTE_GNU) {
      return to_hex(notes.subspan(value, std::min<std::size_t>(note.n_descsz, 20)));
    }
    at = value + round_up(note.n_descsz, 4);
  }
  return {};
}

bool same_build_id(std::string_view one, std::string_view other) {
  if (one.size() > other.size()) std::swap(one, other);
  return !one.empty() && other.starts_with(one) &&
         other.find_first_not_of('0', one.size()) == std::string_view::npos;
}

}  // namespace itrace::decode
