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

// The address that the 32-bit displacement at `offset` leads to from `base`.
std::uint64_t displaced(std::uint64_t base, Bytes bytes, std::size_t offset) {
  return base + static_cast<std::uint64_t>(std::int64_t{load<std::int32_t>(bytes, offset)});
}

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
  stubs_.emplace(file, symbols);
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
  if (const Function* stub = stubs_ ? stubs_->find(offset) : nullptr) return stub;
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
