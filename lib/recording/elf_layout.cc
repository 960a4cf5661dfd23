#include "lib/recording/elf_layout.h"

#include <elfutils/libdwelf.h>
#include <gelf.h>

#include <algorithm>
#include <memory>

#include "lib/base/text.h"

namespace itrace::decode {
namespace {

constexpr std::size_t kMaxHeaders = 256;

std::vector<ElfLayout::Section> sections_of(Elf* elf, Bytes file) {
  const auto content_of = [&](const GElf_Shdr& header) {
    const Bytes rest = file.subspan(std::min<std::uint64_t>(header.sh_offset, file.size()));
    return header.sh_type == SHT_NOBITS
               ? Bytes{}
               : rest.first(std::min<std::uint64_t>(header.sh_size, rest.size()));
  };
  std::vector<ElfLayout::Section> sections;
  std::size_t index = 0;
  GElf_Shdr header{};
  if (elf_getshdrstrndx(elf, &index) != 0 ||
      gelf_getshdr(elf_getscn(elf, index), &header) == nullptr)
    return sections;
  const Bytes names = content_of(header);
  for (Elf_Scn* section = nullptr;
       sections.size() < kMaxHeaders && (section = elf_nextscn(elf, section)) != nullptr;) {
    if (gelf_getshdr(section, &header) != nullptr)
      sections.push_back(
          {load_string(names, header.sh_name), content_of(header), header.sh_addr, header.sh_type});
  }
  return sections;
}

}  // namespace

ElfLayout ElfLayout::of(Bytes file, std::size_t most_loads) {
  [[maybe_unused]] static const unsigned version = elf_version(EV_CURRENT);
  ElfLayout layout;
  // libelf leaves an image in the machine's own byte order untouched.
  if (load<std::uint8_t>(file, EI_DATA) != ELFDATA2LSB) return layout;
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast)
  char* image = const_cast<char*>(text_of(file).data());
  const std::unique_ptr<Elf, decltype(&elf_end)> elf{elf_memory(image, file.size()), &elf_end};
  std::size_t count = 0;
  if (elf_kind(elf.get()) != ELF_K_ELF || elf_getphdrnum(elf.get(), &count) != 0) return layout;
  layout.is_64_bit = gelf_getclass(elf.get()) == ELFCLASS64;
  GElf_Ehdr header{};
  gelf_getehdr(elf.get(), &header);
  layout.entry = header.e_entry;
  layout.header_count = count;
  for (std::size_t index = 0; index < std::min(count, most_loads); ++index) {
    GElf_Phdr part{};
    if (gelf_getphdr(elf.get(), static_cast<int>(index), &part) == nullptr ||
        part.p_offset > file.size())
      continue;
    const auto size = std::min<std::uint64_t>(part.p_filesz, file.size() - part.p_offset);
    if (part.p_type == PT_LOAD)
      layout.loads.push_back({part.p_vaddr, part.p_offset, size, (part.p_flags & PF_X) != 0,
                              (part.p_flags & PF_W) != 0, part.p_memsz});
    if (part.p_type == PT_LOAD && header.e_phoff - part.p_offset < size)
      layout.headers = part.p_vaddr + header.e_phoff - part.p_offset;
    if (part.p_type == PT_DYNAMIC) layout.dynamic = part.p_vaddr;
    if (part.p_type == PT_INTERP)
      layout.interpreter = load_string(file.first(part.p_offset + size), part.p_offset);
    if (part.p_type == PT_GNU_EH_FRAME) layout.unwind_index = part.p_vaddr;
  }
  layout.sections = sections_of(elf.get(), file);
  if (const Section* table = layout.section(".eh_frame");
      table != nullptr && layout.unwind_index == 0)
    layout.unwind_table = table->address;
  const void* id = nullptr;
  if (const ssize_t size = dwelf_elf_gnu_build_id(elf.get(), &id); size > 0) {
    layout.build_id = to_hex({static_cast<const std::uint8_t*>(id),
                              std::min<std::size_t>(static_cast<std::size_t>(size), 20)});
  }
  std::sort(layout.loads.begin(), layout.loads.end(),
            [](const Load& a, const Load& b) { return a.address < b.address; });
  return layout;
}

const ElfLayout::Section* ElfLayout::section(std::string_view name) const {
  const auto found = std::find_if(sections.begin(), sections.end(),
                                  [&](const Section& each) { return each.name == name; });
  return found != sections.end() ? &*found : nullptr;
}

bool same_build_id(std::string_view one, std::string_view other) {
  if (one.size() > other.size()) std::swap(one, other);
  return !one.empty() && other.starts_with(one) &&
         other.find_first_not_of('0', one.size()) == std::string_view::npos;
}

}  // namespace itrace::decode
