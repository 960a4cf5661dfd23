#include "lib/symbols/zstd_sections.h"

#include <elf.h>
#include <zstd.h>

#include <cstring>

namespace itrace::decode {
namespace {

constexpr std::uint32_t kZstd = 2;  // ELFCOMPRESS_ZSTD
constexpr std::uint64_t kLargest = UINT32_MAX;
constexpr std::uint64_t kBestRatio = 1000;
constexpr std::uint64_t kAlignment = 16;

template <typename FileHeader, typename SectionHeader, typename CompressionHeader>
std::string inflate(Bytes image) {
  const auto file = load<FileHeader>(image, 0);
  std::string copy;
  for (std::size_t index = 0; index < file.e_shnum; ++index) {
    const std::uint64_t place = file.e_shoff + index * sizeof(SectionHeader);
    auto section = load<SectionHeader>(image, place);
    if ((section.sh_flags & SHF_COMPRESSED) == 0) continue;
    const auto header = load<CompressionHeader>(image, section.sh_offset);
    if (header.ch_type != kZstd) continue;
    if (copy.empty()) copy = text_of(image);
    const std::uint64_t start = round_up(copy.size(), kAlignment);
    if (section.sh_size < sizeof header || section.sh_size > image.size() - section.sh_offset ||
        header.ch_size > kLargest ||
        start + header.ch_size > std::min(kLargest, kBestRatio * image.size()))
      return {};
    copy.resize(start + header.ch_size);
    const Bytes packed = image.subspan(section.sh_offset, section.sh_size).subspan(sizeof header);
    if (::ZSTD_decompress(copy.data() + start, header.ch_size, packed.data(), packed.size()) !=
        header.ch_size)
      return {};
    section.sh_flags ^= SHF_COMPRESSED;
    section.sh_offset = static_cast<decltype(section.sh_offset)>(start);
    section.sh_size = header.ch_size;
    std::memcpy(&copy[place], &section, sizeof section);
  }
  return copy;
}

}  // namespace

std::string with_zstd_sections_inflated(Bytes image) {
  return load<std::uint8_t>(image, EI_CLASS) == ELFCLASS32
             ? inflate<Elf32_Ehdr, Elf32_Shdr, Elf32_Chdr>(image)
             : inflate<Elf64_Ehdr, Elf64_Shdr, Elf64_Chdr>(image);
}

}  // namespace itrace::decode
