#include "daemon/code/saver/elf_facts.h"

#include <elf.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <vector>
#include "lib/base/mapping.h"

namespace itrace::code {
namespace {

constexpr std::size_t kMaxHeaders = 1024;
constexpr std::size_t kMaxNoteSegments = 16;
constexpr std::uint64_t kMaxNoteBytes = 64 * kKiB;
constexpr std::uint64_t kFarthestHeader = 32 * kMiB;

// Short if the file ends first.
Result<std::vector<std::uint8_t>> read_at(int fd, std::uint64_t offset, std::size_t size) {
  std::vector<std::uint8_t> bytes(offset > INT64_MAX / 2 ? 0 : size);
  if (bytes.empty()) return bytes;
  const ssize_t got = ::pread(fd, bytes.data(), bytes.size(), static_cast<off_t>(offset));
  if (got < 0) return fail_errno(errno, "reading the file");
  bytes.resize(static_cast<std::size_t>(got));
  return bytes;
}

template <typename FileHeader, typename ProgramHeader>
Result<> read_headers(int fd, Bytes start, Answer& answer) {
  const auto file = load<FileHeader>(start, 0);
  if (file.e_phentsize != sizeof(ProgramHeader) || file.e_phnum > kMaxHeaders) {
    return fail(ENOEXEC, "its ELF program headers are malformed");
  }
  const std::size_t table_size = file.e_phnum * sizeof(ProgramHeader);
  ITRACE_TRY(table, read_at(fd, file.e_phoff, table_size));
  if (table.size() != table_size) return fail(ENOEXEC, "its ELF program headers are cut short");
  std::size_t notes_read = 0;
  for (std::size_t at = 0; at < table.size(); at += sizeof(ProgramHeader)) {
    const auto header = load<ProgramHeader>(table, at);
    if (header.p_type == PT_LOAD && answer.segment_count < kMaxSegments) {
      answer.segments.at(answer.segment_count++) = Segment{.offset = header.p_offset,
                                                           .address = header.p_vaddr,
                                                           .file_size = header.p_filesz,
                                                           .flags = header.p_flags};
    } else if (header.p_type == PT_NOTE && answer.build_id_size == 0 &&
               ++notes_read <= kMaxNoteSegments) {
      ITRACE_TRY(notes, read_at(fd, header.p_offset,
                                std::min<std::uint64_t>(header.p_filesz, kMaxNoteBytes)));
      // Some linkers mix notes of both alignments in one segment.
      if (header.p_align != 8 || !read_build_id(notes, header.p_offset, 8, answer)) {
        read_build_id(notes, header.p_offset, 4, answer);
      }
    }
  }
  return {};
}

}  // namespace

bool read_build_id(Bytes notes, std::uint64_t offset, std::uint64_t alignment, Answer& answer) {
  for (std::uint64_t at = 0; at + sizeof(Elf64_Nhdr) <= notes.size();) {
    const auto note = load<Elf64_Nhdr>(notes, at);  // The same in both classes.
    const std::uint64_t name = at + sizeof note;
    const std::uint64_t content = round_up(name + note.n_namesz, alignment);
    if (content + note.n_descsz > notes.size()) return false;
    if (note.n_type == NT_GNU_BUILD_ID && note.n_namesz == sizeof ELF_NOTE_GNU &&
        load_string(notes, name) == ELF_NOTE_GNU && note.n_descsz > 0) {
      // perf keeps only this much of a longer one.
      answer.build_id_size =
          static_cast<std::uint8_t>(std::min<std::size_t>(note.n_descsz, kMaxBuildId));
      std::memcpy(answer.build_id.data(), notes.data() + content, answer.build_id_size);
      answer.build_id_offset = offset + content;
      return true;
    }
    at = round_up(content + note.n_descsz, alignment);
  }
  return false;
}

Result<> read_elf_facts(int fd, std::uint64_t mapped_offset, Answer& answer) {
  constexpr std::uint8_t kOwnOrder =
      std::endian::native == std::endian::little ? ELFDATA2LSB : ELFDATA2MSB;
  ITRACE_TRY(start, read_at(fd, 0, sizeof(Elf64_Ehdr)));
  if (text_of(start).starts_with(ELFMAG) && load<std::uint8_t>(start, EI_DATA) == kOwnOrder) {
    const auto bits = load<std::uint8_t>(start, EI_CLASS);
    if (bits == ELFCLASS64) return read_headers<Elf64_Ehdr, Elf64_Phdr>(fd, start, answer);
    if (bits == ELFCLASS32) return read_headers<Elf32_Ehdr, Elf32_Phdr>(fd, start, answer);
  }
  for (std::uint64_t back = 0; back < std::min(mapped_offset, kFarthestHeader); back += kPageSize) {
    ITRACE_TRY(magic, read_at(fd, mapped_offset - back, SELFMAG));
    if (text_of(magic) == ELFMAG) return {};
  }
  return fail(ENOEXEC, "it is not an ELF file");
}

}  // namespace itrace::code
