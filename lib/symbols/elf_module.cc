#include "lib/symbols/elf_module.h"

#include <dwarf.h>
#include <elfutils/libdwelf.h>
#include <zlib.h>

#include <fmt/core.h>
#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <mutex>

#include <utility>
#include "lib/base/input_file.h"
#include "lib/base/mapping.h"
#include "lib/base/scratch.h"
#include "lib/base/text.h"
#include "lib/symbols/zstd_sections.h"

namespace itrace::decode {
namespace {

constexpr std::size_t kMaxSegments = 256;

bool debuginfod_is_set_up() {
  const char* urls = std::getenv("DEBUGINFOD_URLS");
  return urls != nullptr && !trim(urls).empty();
}

bool has_debug_frame(Elf* elf) {
  std::size_t strings = 0;
  if (elf_getshdrstrndx(elf, &strings) != 0) return false;
  for (Elf_Scn* section = nullptr; (section = elf_nextscn(elf, section)) != nullptr;) {
    GElf_Shdr header{};
    gelf_getshdr(section, &header);
    const char* name = elf_strptr(elf, strings, header.sh_name);
    if (name != nullptr && std::string_view{name}.ends_with("debug_frame")) return true;
  }
  return false;
}

// gold and mold put .eh_frame before its index. libdw then misses the index, and reads every entry
// of the table, unless the sections have no names.
void open_unwind_table_by_segment(Dwfl_Module* module, Elf* elf) {
  GElf_Ehdr named{};
  if (gelf_getehdr(elf, &named) == nullptr) return;
  GElf_Ehdr nameless = named;
  nameless.e_shstrndx = SHN_UNDEF;
  gelf_update_ehdr(elf, &nameless);  // libdwfl's mapping is private.
  Dwarf_Addr bias = 0;
  dwfl_module_eh_cfi(module, &bias);
  gelf_update_ehdr(elf, &named);
}

std::vector<DwarfOp> copy_expression(const Dwarf_Op* ops, std::size_t count) {
  std::vector<DwarfOp> copy;
  for (const Dwarf_Op& op : std::span{ops, count}) copy.push_back({op.atom, op.number, op.number2});
  return copy;
}

bool read_saved_registers(Dwarf_Frame* frame, FrameRule& rule) {
  for (unsigned number = 0; number < kDwarfRegisters; ++number) {
    std::array<Dwarf_Op, 3> room{};
    Dwarf_Op* ops = nullptr;
    std::size_t count = 0;
    if (dwarf_frame_register(frame, static_cast<int>(number), room.data(), &ops, &count) != 0) {
      return false;
    }
    if (count == 0) {
      // libdw calls %rbx undefined where a function leaves it alone, so that is believed only of
      // the return address.
      if (number == rule.return_register) rule.outermost = true;
      continue;
    }
    const bool from_base = ops[0].atom == DW_OP_call_frame_cfa;
    if (from_base && count == 2 && ops[1].atom == DW_OP_plus_uconst) {
      rule.saved.push_back({number, static_cast<std::int64_t>(ops[1].number), {}});
    } else {
      rule.saved.push_back({number, 0, copy_expression(ops, count)});
    }
  }
  return true;
}

std::optional<FrameRule> read_rule(Dwarf_CFI* table, std::uint64_t address) {
  Dwarf_Frame* frame = nullptr;
  if (table == nullptr || dwarf_cfi_addrframe(table, address, &frame) != 0) return std::nullopt;
  const std::unique_ptr<Dwarf_Frame, decltype(&std::free)> owner{frame, &std::free};

  FrameRule rule;
  rule.return_register =
      static_cast<unsigned>(dwarf_frame_info(frame, nullptr, nullptr, &rule.signal_frame));
  Dwarf_Op* ops = nullptr;
  std::size_t count = 0;
  if (rule.return_register >= kDwarfRegisters || dwarf_frame_cfa(frame, &ops, &count) != 0 ||
      count == 0) {
    return std::nullopt;
  }
  if (count == 1 && ops->atom == DW_OP_bregx && ops->number < kDwarfRegisters) {
    rule.base_register = static_cast<unsigned>(ops->number);
    rule.base_offset = static_cast<std::int64_t>(ops->number2);
  } else {
    rule.base_expression = copy_expression(ops, count);
  }
  if (!read_saved_registers(frame, rule)) return std::nullopt;
  return rule;
}

}  // namespace

ElfModule::ElfModule(std::string mapped_path, DebugSearch search)
    : mapped_path_(std::move(mapped_path)),
      search_(std::move(search)),
      search_path_(join(search_.directories, ":")),
      search_path_pointer_(search_path_.data()) {
  callbacks_.find_debuginfo = &find_debug_file;
  callbacks_.debuginfo_path = &search_path_pointer_;
  // dwfl_begin sets libelf's version, which is a global.
  static std::mutex begin_mutex;
  const std::lock_guard lock{begin_mutex};
  session_ = dwfl_begin(&callbacks_);
}

ElfModule::~ElfModule() {
  dwarf_end(inflated_dwarf_);
  elf_end(inflated_elf_);
  dwfl_end(session_);
}

Result<std::unique_ptr<ElfModule>> ElfModule::open(UniqueFd fd, std::string mapped_path,
                                                   DebugSearch search) {
  std::unique_ptr<ElfModule> self{new ElfModule(std::move(mapped_path), std::move(search))};
  const std::string& path = self->mapped_path_;
  // Checked here, because libdwfl would also inflate compressed files and process object files.
  Elf32_Ehdr header{};
  if (::pread(fd.get(), &header, sizeof header, 0) != sizeof header ||
      std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 ||
      (header.e_type != ET_EXEC && header.e_type != ET_DYN)) {
    return fail(ENOEXEC, path + " is not an ELF program or library");
  }
  self->module_ = dwfl_report_elf(self->session_, path.c_str(), path.c_str(), fd.get(), 0, true);
  if (self->module_ == nullptr) return fail(ENOEXEC, path + ": " + dwfl_errmsg(-1));
  fd.release();  // Now the module's.
  dwfl_report_end(self->session_, nullptr, nullptr);
  void** user_data = nullptr;
  dwfl_module_info(self->module_, &user_data, nullptr, nullptr, nullptr, nullptr, nullptr, nullptr);
  *user_data = self.get();

  GElf_Addr bias = 0;
  self->elf_ = dwfl_module_getelf(self->module_, &bias);
  std::size_t count = 0;
  if (self->elf_ == nullptr || elf_getphdrnum(self->elf_, &count) != 0) {
    return fail(ENOEXEC, path + " has no program headers");
  }
  std::size_t size = 0;
  if (const char* image = elf_rawfile(self->elf_, &size)) self->image_ = bytes_of({image, size});
  for (std::size_t index = 0; index < std::min(count, kMaxSegments); ++index) {
    GElf_Phdr segment{};
    if (gelf_getphdr(self->elf_, static_cast<int>(index), &segment) == nullptr) break;
    if (segment.p_type == PT_LOAD) self->segments_.push_back(segment);
    if (segment.p_type == PT_GNU_EH_FRAME) self->unwind_index_ = segment.p_vaddr;
  }
  // The index has the distance to its table in its second word.
  if (self->unwind_index_ != 0 && load<std::int32_t>(self->bytes_at(self->unwind_index_), 4) < 0)
    open_unwind_table_by_segment(self->module_, self->elf_);
  return self;
}

std::optional<std::uint64_t> ElfModule::offset_of(std::uint64_t address) const {
  for (const GElf_Phdr& segment : segments_) {
    const std::uint64_t inside = address - segment.p_vaddr;
    if ((segment.p_flags & PF_X) != 0 && inside < segment.p_filesz) {
      return segment.p_offset + inside;
    }
  }
  return std::nullopt;
}

std::optional<std::uint64_t> ElfModule::address_of(std::uint64_t offset) const {
  for (const GElf_Phdr& segment : segments_) {
    const std::uint64_t inside = offset - segment.p_offset;
    if ((segment.p_flags & PF_X) != 0 && inside < segment.p_filesz) return segment.p_vaddr + inside;
  }
  return std::nullopt;
}

Bytes ElfModule::bytes_at(std::uint64_t address, std::uint32_t unless) const {
  const std::size_t size = image_.size();
  for (const GElf_Phdr& segment : segments_) {
    const std::uint64_t inside = address - segment.p_vaddr;
    const std::uint64_t offset = segment.p_offset + inside;
    if (inside < segment.p_filesz && offset < size && (segment.p_flags & unless) == 0) {
      return image_.subspan(offset, std::min(size - offset, segment.p_filesz - inside));
    }
  }
  return {};
}

std::optional<FrameRule> ElfModule::frame_rule(std::uint64_t address) const {
  Dwarf_Addr bias = 0;
  Dwarf_CFI* table = dwfl_module_eh_cfi(module_, &bias);
  if (auto rule = read_rule(table, address - bias)) return rule;
  // Opening the DWARF inflates all its sections, which takes longer than unwinding a recording.
  if (!has_debug_frame_) {
    Elf* with_symbols = nullptr;
    GElf_Sym symbol{};
    GElf_Addr value = 0;
    dwfl_module_getsym_info(module_, 1, &symbol, &value, nullptr, &with_symbols, nullptr);
    has_debug_frame_ = has_debug_frame(elf_) || has_debug_frame(with_symbols);
  }
  if (!*has_debug_frame_) return std::nullopt;
  table = dwfl_module_dwarf_cfi(module_, &bias);
  return read_rule(table, address - bias);
}

// Debian 12's libdw passes over sections that are compressed with zstd.
Dwarf* ElfModule::dwarf(Dwarf_Addr& bias) {
  if (!std::exchange(looked_for_dwarf_, true)) {
    inflated_ = with_zstd_sections_inflated(image_);
    const char* debug_file = nullptr;
    if (inflated_.empty()) dwfl_module_getdwarf(module_, &bias);
    dwfl_module_info(module_, nullptr, nullptr, nullptr, nullptr, nullptr, nullptr, &debug_file);
    if (inflated_.empty() && debug_file != nullptr) {
      if (const auto file = map_regular_file(debug_file))
        inflated_ = with_zstd_sections_inflated(file->bytes());
    }
    if (!inflated_.empty()) inflated_elf_ = elf_memory(inflated_.data(), inflated_.size());
    if (inflated_elf_ != nullptr)
      inflated_dwarf_ = dwarf_begin_elf(inflated_elf_, DWARF_C_READ, nullptr);
  }
  bias = 0;
  return inflated_dwarf_ != nullptr ? inflated_dwarf_ : dwfl_module_getdwarf(module_, &bias);
}

std::vector<std::string> ElfModule::debug_candidates(const char* link) const {
  std::vector<std::string> paths;
  const unsigned char* bits = nullptr;
  GElf_Addr where = 0;
  if (const int length = dwfl_module_build_id(module_, &bits, &where); length > 1) {
    // libdwfl has looked for these, but without the rights that open_regular_file() may have.
    const std::string id = to_hex({bits, static_cast<std::size_t>(length)});
    for (const std::string& directory : search_.directories) {
      paths.push_back(
          fmt::format("{}/.build-id/{}/{}.debug", directory, id.substr(0, 2), id.substr(2)));
    }
  }
  if (link == nullptr) return paths;
  if (link[0] == '/') return {link};
  const std::string folder = mapped_path_.substr(0, mapped_path_.rfind('/') + 1);
  const std::string beside = folder + link;
  paths.push_back(beside);
  paths.push_back(folder + ".debug/" + link);
  for (const std::string& directory : search_.directories) {
    paths.push_back(directory + beside);
    paths.push_back(std::string{directory}.append("/").append(link));
  }
  return paths;
}

// Whether an open file is this module's debug file: by build id, or else by the link's checksum.
bool ElfModule::belongs(int fd, GElf_Word crc) const {
  const unsigned char* wanted = nullptr;
  GElf_Addr where = 0;
  const int length = dwfl_module_build_id(module_, &wanted, &where);
  if (length <= 0) {
    const auto mapping = Mapping::of_file(fd);
    return mapping && *mapping && crc32_z(0, mapping->bytes().data(), mapping->size()) == crc;
  }
  const std::unique_ptr<Elf, decltype(&elf_end)> other{elf_begin(fd, ELF_C_READ_MMAP, nullptr),
                                                       &elf_end};
  const void* found = nullptr;
  return other && dwelf_elf_gnu_build_id(other.get(), &found) == length &&
         std::memcmp(found, wanted, static_cast<std::size_t>(length)) == 0;
}

// libdwfl's own search by link would open, and read to its end, any device that a file names.
int ElfModule::find_debug_file(Dwfl_Module* module, void** self, const char* name, Dwarf_Addr base,
                               const char* file, const char* link, GElf_Word crc, char** found) {
  const auto& owner = *static_cast<const ElfModule*>(*self);
  const int by_id = dwfl_build_id_find_debuginfo(module, self, name, base, file, link, crc, found);
  if (by_id >= 0) return by_id;
  // The second call for a module is for the file that its debug file shares with others.
  const char* debug_file = nullptr;
  dwfl_module_info(module, nullptr, nullptr, nullptr, nullptr, nullptr, nullptr, &debug_file);
  if (debug_file == nullptr) {
    for (const std::string& path : owner.debug_candidates(link)) {
      if (path == owner.mapped_path_) continue;
      auto fd = open_regular_file(path);
      if (!fd || !owner.belongs(fd->get(), crc)) continue;
      *found = ::strdup(path.c_str());
      return fd->release();
    }
  }
  if (!owner.search_.debuginfod || !debuginfod_is_set_up()) return -1;
  // With no names to try, all that is left of the standard search is debuginfod.
  return dwfl_standard_find_debuginfo(module, self, name, base, nullptr, nullptr, 0, found);
}

}  // namespace itrace::decode
