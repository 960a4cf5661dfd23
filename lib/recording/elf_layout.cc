#include "lib/recording/elf_layout.h"

#include <elfutils/libdwelf.h>
#include <gelf.h>

#include <algorithm>
#include <memory>

#include "lib/base/text.h"

namespace itrace::decode {
namespace {

constexpr std::size_t kMaxHeaders = 256;

std::uint64_t address_of_section(Elf* elf, std::string_view name) {
  std::size_t strings = 0;
  if (elf_getshdrstrndx(elf, &strings) != 0) return 0;
  for (Elf_Scn* section = nullptr; (section = elf_nextscn(elf, section)) != nullptr;) {
    GElf_Shdr header{};
    const char* text = gelf_getshdr(section, &header) != nullptr
                           ? elf_strptr(elf, strings, header.sh_name)
                           : nullptr;
    if (text != nullptr && text == name) return header.sh_addr;
  }
  return 0;
}

}  // namespace

ElfLayout ElfLayout::of(Bytes file) {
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
  for (std::size_t index = 0; index < std::min(count, kMaxHeaders); ++index) {
    GElf_Phdr part{};
    if (gelf_getphdr(elf.get(), static_cast<int>(index), &part) == nullptr ||
        part.p_offset > file.size())
      continue;
    const auto size = std::min<std::uint64_t>(part.p_filesz, file.size() - part.p_offset);
    if (part.p_type == PT_LOAD)
      layout.loads.push_back({part.p_vaddr, part.p_offset, size, (part.p_flags & PF_X) != 0});
    if (part.p_type == PT_GNU_EH_FRAME) layout.unwind_index = part.p_vaddr;
  }
  if (layout.unwind_index == 0) layout.unwind_table = address_of_section(elf.get(), ".eh_frame");
  const void* id = nullptr;
  if (const ssize_t size = dwelf_elf_gnu_build_id(elf.get(), &id); size > 0) {
    layout.build_id = to_hex({static_cast<const std::uint8_t*>(id),
                              std::min<std::size_t>(static_cast<std::size_t>(size), 20)});
  }
  std::sort(layout.loads.begin(), layout.loads.end(),
            [](const Load& a, const Load& b) { return a.address < b.address; });
  return layout;
}

bool same_build_id(std::string_view one, std::string_view other) {
  if (one.size() > other.size()) std::swap(one, other);
  return !one.empty() && other.starts_with(one) &&
         other.find_first_not_of('0', one.size()) == std::string_view::npos;
}

}  // namespace itrace::decode
