#include "lib/symbols/elf_functions.h"

#include <dwarf.h>
#include <fmt/core.h>

#include <algorithm>
#include <climits>
#include <unordered_map>

#include "lib/arch/x86/instruction.h"
#include "lib/base/text.h"

namespace itrace::decode {
namespace {

// A symbol with no size is not believed to reach further than this.
constexpr std::uint64_t kLongestUnsized = 4096;
// Many stubs can share one long name, and each gets a copy.
constexpr std::size_t kLongestStubName = 2048;

using Names = std::deque<std::string>;

// The address that the 32-bit displacement at `offset` leads to from `base`.
std::uint64_t displaced(std::uint64_t base, Bytes bytes, std::size_t offset) {
  return base + static_cast<std::uint64_t>(std::int64_t{load<std::int32_t>(bytes, offset)});
}

// Names PLT stubs by the GOT slot that each jumps through, which works for every linker's layout.
class PltReader {
 public:
  PltReader(const ElfModule& file, const std::vector<RawSymbol>& named) : file_(file) {
    for (const RawSymbol& symbol : named) {
      if (!symbol.resolver) continue;
      std::string_view& name = resolvers_[symbol.start];
      if (name.empty() || symbol.binding == RawSymbol::Binding::kGlobal) name = symbol.name;
    }
  }

  void read(std::vector<RawSymbol>& symbols, Names& names) {
    Elf* elf = file_.elf();
    std::size_t strings = 0;
    if (elf_getshdrstrndx(elf, &strings) != 0) return;
    std::unordered_map<std::string_view, GElf_Shdr> tables;
    for (Elf_Scn* section = nullptr; (section = elf_nextscn(elf, section)) != nullptr;) {
      GElf_Shdr header{};
      if (gelf_getshdr(section, &header) == nullptr) continue;
      const char* text = elf_strptr(elf, strings, header.sh_name);
      const std::string_view name = text != nullptr ? text : "";
      if (header.sh_type == SHT_RELA && (name == ".rela.plt" || name == ".rela.dyn")) {
        if (tables.emplace(name, header).second) read_slots(section, header, name == ".rela.plt");
      } else if (name == ".plt" || name == ".plt.sec" || name == ".plt.got" || name == ".iplt") {
        tables.emplace(name, header);
      }
    }
    for (const auto& [name, header] : tables) {
      if ((header.sh_flags & SHF_EXECINSTR) != 0) read_stubs(header, symbols, names);
    }
  }

 private:
  void read_slots(Elf_Scn* section, const GElf_Shdr& header, bool lazy) {
    Elf* elf = file_.elf();
    Elf_Scn* symbol_section = elf_getscn(elf, header.sh_link);
    GElf_Shdr symbol_header{};
    gelf_getshdr(symbol_section, &symbol_header);
    Elf_Data* symbols = elf_getdata(symbol_section, nullptr);
    Elf_Data* data = elf_getdata(section, nullptr);
    GElf_Rela relocation{};
    for (int index = 0; gelf_getrela(data, index, &relocation) != nullptr; ++index) {
      const auto type = GELF_R_TYPE(relocation.r_info);
      std::string_view name;
      GElf_Sym symbol{};
      if (type == R_X86_64_IRELATIVE) {
        const auto offset = file_.offset_of(static_cast<std::uint64_t>(relocation.r_addend));
        const auto resolver = resolvers_.find(offset.value_or(0));
        if (resolver != resolvers_.end()) name = resolver->second;
      } else if ((type == R_X86_64_JUMP_SLOT || type == R_X86_64_GLOB_DAT) &&
                 gelf_getsym(symbols, static_cast<int>(GELF_R_SYM(relocation.r_info)), &symbol)) {
        const char* text = elf_strptr(elf, symbol_header.sh_link, symbol.st_name);
        if (text != nullptr) name = text;
      }
      if (!name.empty()) by_slot_[relocation.r_offset] = name;
      if (lazy) by_index_.push_back(name);
    }
  }

  std::string_view target(Bytes stub, std::uint64_t address) const {
    const x86::References references = x86::references_in(stub, address);
    for (const std::uint64_t place : references.jump_slots) {
      if (const auto slot = by_slot_.find(place); slot != by_slot_.end()) return slot->second;
    }
    // With a second table for the jumps, a stub only pushes its number.
    const std::uint64_t index = references.first_pushed.value_or(UINT64_MAX);
    return index < by_index_.size() ? by_index_[index] : "";
  }

  void read_stubs(const GElf_Shdr& header, std::vector<RawSymbol>& symbols, Names& names) const {
    Bytes code = file_.bytes_at(header.sh_addr);
    code = code.first(std::min<std::size_t>(code.size(), header.sh_size));
    const auto offset = file_.offset_of(header.sh_addr);
    if (!offset) return;
    // A short stub is a jump and two bytes of padding.
    const bool padded_jump =
        load<std::uint16_t>(code, 0) == 0x25ff &&
        (load<std::uint16_t>(code, 6) == 0x9066 || load<std::uint16_t>(code, 6) == 0xcccc);
    const std::size_t size = header.sh_entsize == 8 || padded_jump ? 8 : 16;
    for (std::size_t at = 0; at + size <= code.size(); at += size) {
      const std::string_view name = target(code.subspan(at, size), header.sh_addr + at);
      names.push_back(
          fmt::format("{}@plt", name.substr(0, std::min(name.find('@'), kLongestStubName))));
      symbols.push_back(
          {*offset + at, *offset + at + size, names.back(), Function::Kind::kPltStub});
    }
  }

  const ElfModule& file_;
  std::unordered_map<std::uint64_t, std::string_view> resolvers_;
  std::unordered_map<std::uint64_t, std::string_view> by_slot_;
  std::vector<std::string_view> by_index_;
};

// The names of IFUNCs by the addresses that their resolvers load, which are their implementations.
// It is how a crash in a stripped libc is known to be in strlen.
std::unordered_map<std::uint64_t, std::string_view> implementations(
    const ElfModule& file, const std::vector<RawSymbol>& symbols) {
  constexpr std::size_t kLongestResolver = 1024;

  std::unordered_map<std::uint64_t, std::string_view> names;
  for (const RawSymbol& symbol : symbols) {
    if (!symbol.resolver || !symbol.sized) continue;
    const std::uint64_t address = file.address_of(symbol.start).value_or(0);
    const Bytes code = file.bytes_at(address);
    const std::size_t size = std::min({code.size(), symbol.end - symbol.start, kLongestResolver});
    for (const std::uint64_t loaded : x86::references_in(code.first(size), address).addresses) {
      std::string_view& name = names[loaded];
      if (name.empty() ||
          (symbol.binding == RawSymbol::Binding::kGlobal && symbol.name[0] != '_')) {
        name = symbol.name;
      }
    }
  }
  return names;
}

}  // namespace

std::vector<RawSymbol> named_functions(const ElfModule& file) {
  std::vector<RawSymbol> symbols;
  const int count = dwfl_module_getsymtab(file.module());
  symbols.reserve(static_cast<std::size_t>(std::max(count, 0)));
  for (int index = 1; index < count; ++index) {
    GElf_Sym symbol{};
    GElf_Addr address = 0;
    GElf_Word section = 0;
    const char* name = dwfl_module_getsym_info(file.module(), index, &symbol, &address, &section,
                                               nullptr, nullptr);
    if (name == nullptr || *name == '\0' || section == SHN_UNDEF || section == SHN_ABS) continue;
    const int type = GELF_ST_TYPE(symbol.st_info);
    const bool label = type == STT_NOTYPE && GELF_ST_VISIBILITY(symbol.st_other) == STV_DEFAULT;
    const auto offset = file.offset_of(address);
    if (!offset || (type != STT_FUNC && type != STT_GNU_IFUNC && !label)) continue;

    RawSymbol raw{*offset, *offset + (symbol.st_size != 0 ? symbol.st_size : kLongestUnsized),
                  name};
    // mold lists its stubs as "puts$plt".
    if (raw.name.ends_with("$plt") || raw.name.ends_with("$pltgot")) continue;

    if (GELF_ST_BIND(symbol.st_info) == STB_LOCAL) raw.binding = RawSymbol::Binding::kLocal;
    if (GELF_ST_BIND(symbol.st_info) == STB_WEAK) raw.binding = RawSymbol::Binding::kWeak;
    raw.sized = symbol.st_size != 0;
    raw.resolver = type == STT_GNU_IFUNC;
    symbols.push_back(raw);
  }
  return symbols;
}

ElfFunctions::ElfFunctions(const ElfModule& file) : file_(file) {
  read_unwind_index();
  std::vector<RawSymbol> symbols = named_functions(file);
  for (RawSymbol& symbol : symbols) {
    if (symbol.sized) continue;
    // It must not swallow the stripped functions after it.
    const auto entry = entry_at(symbol.start);
    const std::size_t next = entry ? *entry + 1 : 0;
    if (next < unwindable_.size()) symbol.end = std::min(symbol.end, bounds(next).start);
  }
  implementations_ = implementations(file, symbols);
  PltReader{file, symbols}.read(symbols, stub_names_);
  named_ = FunctionTable{std::move(symbols)};
}

// Knows the one encoding that x86 linkers write.
void ElfFunctions::read_unwind_index() {
  constexpr std::size_t kTableStart = 12;
  const Bytes index = file_.bytes_at(file_.unwind_index());
  if (file_.unwind_index() == 0 || index.size() < kTableStart + sizeof(Unwindable) ||
      index[0] != 1 || index[2] != DW_EH_PE_udata4 ||
      index[3] != (DW_EH_PE_datarel | DW_EH_PE_sdata4)) {
    return;
  }
  const std::size_t count = std::clamp<std::size_t>(
      load<std::uint32_t>(index, 8), 1, (index.size() - kTableStart) / sizeof(Unwindable));
  unwindable_.resize(count);
  std::memcpy(unwindable_.data(), &index[kTableStart], count * sizeof(Unwindable));
  unnamed_ = LazyFunctions{count};
}

RawSymbol ElfFunctions::bounds(std::size_t index) const {
  const Bytes entry = object_bytes(unwindable_[index]);
  const std::uint64_t address = displaced(file_.unwind_index(), entry, 0);
  const std::uint64_t offset = file_.offset_of(address).value_or(0);
  // A description holds its length, its CIE, the function's address, and the function's size.
  const std::uint64_t place = displaced(file_.unwind_index(), entry, 4);
  const Bytes description = file_.bytes_at(place);
  const bool sound = offset != 0 && displaced(place + 8, description, 8) == address;
  return {offset,
          offset + (sound ? load<std::uint32_t>(description, 12) : 0),
          {},
          Function::Kind::kUnnamed};
}

std::optional<std::size_t> ElfFunctions::entry_at(std::uint64_t offset) const {
  const auto address = file_.address_of(offset);
  if (!address) return std::nullopt;
  const auto wanted = static_cast<std::int64_t>(*address - file_.unwind_index());
  const auto after =
      std::partition_point(unwindable_.begin(), unwindable_.end(),
                           [&](const Unwindable& entry) { return entry.function <= wanted; });
  if (after == unwindable_.begin()) return std::nullopt;
  return static_cast<std::size_t>(after - unwindable_.begin()) - 1;
}

const Function* ElfFunctions::find(std::uint64_t offset) const {
  if (const Function* named = named_.find(offset)) return named;
  const auto index = entry_at(offset);
  if (!index) return nullptr;
  const Function& function = unnamed_.get(*index, [&] {
    RawSymbol symbol = bounds(*index);
    const std::uint64_t address = file_.address_of(symbol.start).value_or(0);
    std::string name;
    if (const auto known = implementations_.find(address); known != implementations_.end()) {
      symbol.name = known->second;
      symbol.kind = Function::Kind::kNamed;
    } else {
      name = fmt::format("{}+{:#x}", base_name(file_.mapped_path()).substr(0, NAME_MAX), address);
    }
    return std::make_unique<LazyFunctions::Entry>(symbol, std::move(name));
  });
  return function.contains(offset) ? &function : nullptr;
}

}  // namespace itrace::decode
