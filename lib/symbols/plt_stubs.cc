#include "lib/symbols/plt_stubs.h"

#include <fmt/core.h>

#include <algorithm>

#include "lib/arch/x86/instruction.h"

namespace itrace::decode {

PltStubs::PltStubs(const ElfModule& file, const std::vector<RawSymbol>& named) : file_(file) {
  for (const RawSymbol& symbol : named) {
    if (!symbol.resolver) continue;
    std::string_view& name = resolvers_[symbol.start];
    if (name.empty() || symbol.binding == RawSymbol::Binding::kGlobal) name = symbol.name;
  }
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
    if ((header.sh_flags & SHF_EXECINSTR) != 0) add_table(header);
  }
}

void PltStubs::read_slots(Elf_Scn* section, const GElf_Shdr& header, bool lazy) {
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

std::string_view PltStubs::target(Bytes stub, std::uint64_t address) const {
  const x86::References references = x86::references_in(stub, address);
  for (const std::uint64_t place : references.jump_slots) {
    if (const auto slot = by_slot_.find(place); slot != by_slot_.end()) return slot->second;
  }
  // With a second table for the jumps, a stub only pushes its number.
  const std::uint64_t index = references.first_pushed.value_or(UINT64_MAX);
  return index < by_index_.size() ? by_index_[index] : "";
}

void PltStubs::add_table(const GElf_Shdr& header) {
  Bytes code = file_.bytes_at(header.sh_addr);
  code = code.first(std::min<std::size_t>(code.size(), header.sh_size));
  const auto offset = file_.offset_of(header.sh_addr);
  if (!offset) return;
  // A short stub is a jump and two bytes of padding.
  const bool padded_jump =
      load<std::uint16_t>(code, 0) == 0x25ff &&
      (load<std::uint16_t>(code, 6) == 0x9066 || load<std::uint16_t>(code, 6) == 0xcccc);
  const std::size_t size = header.sh_entsize == 8 || padded_jump ? 8 : 16;
  tables_.push_back({*offset, header.sh_addr, code.first(code.size() / size * size), size,
                     LazyFunctions{code.size() / size}});
}

const Function* PltStubs::find(std::uint64_t offset) const {
  // Many stubs can share one long name, and each gets a copy.
  constexpr std::size_t kLongestName = 2048;
  const auto table = std::find_if(tables_.begin(), tables_.end(), [&](const Table& each) {
    return offset - each.offset < each.code.size();
  });
  if (table == tables_.end()) return nullptr;
  const std::size_t index = (offset - table->offset) / table->stub_size;
  return &table->stubs.get(index, [&] {
    const std::size_t at = index * table->stub_size;
    const std::string_view name =
        target(table->code.subspan(at, table->stub_size), table->address + at);
    return std::make_unique<LazyFunctions::Entry>(
        RawSymbol{table->offset + at,
                  table->offset + at + table->stub_size,
                  {},
                  Function::Kind::kPltStub},
        fmt::format("{}@plt", name.substr(0, std::min(name.find('@'), kLongestName))));
  });
}

}  // namespace itrace::decode
