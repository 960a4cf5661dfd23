#include "lib/symbols/source_index.h"

#include <dwarf.h>

#include <algorithm>

#include "lib/base/input_file.h"
#include "lib/base/text.h"
#include "lib/symbols/demangle.h"
#include "lib/symbols/variable_names.h"

namespace itrace::decode {
namespace {

constexpr std::size_t kDeepestScope = 256;

std::string text_or_empty(const char* text) { return text != nullptr ? printable(text) : ""; }

Dwarf_Word number_attribute(Dwarf_Die& entry, unsigned name) {
  Dwarf_Attribute attribute;
  Dwarf_Word value = 0;
  return dwarf_formudata(dwarf_attr(&entry, name, &attribute), &value) == 0 ? value : 0;
}

std::string function_name(Dwarf_Die& entry) {
  for (const unsigned name : {DW_AT_linkage_name, DW_AT_MIPS_linkage_name, DW_AT_name}) {
    Dwarf_Attribute attribute;
    const char* text = dwarf_formstring(dwarf_attr_integrate(&entry, name, &attribute));
    if (text != nullptr) return printable(demangled_name(text));
  }
  return "[inlined]";
}

// Unlike dwarf_getfuncs, it only ever moves forwards. One wrong sibling link can make that take
// exponential time.
template <typename Visit>
void for_each_function(Dwarf_Die& unit, const Visit& visit) {
  std::vector<Dwarf_Die> path(1);
  if (dwarf_child(&unit, path.data()) != 0) return;
  Dwarf_Off reached = 0;
  while (!path.empty()) {
    Dwarf_Die entry = path.back();
    const bool is_new = dwarf_dieoffset(&entry) > reached;
    if (!is_new || dwarf_siblingof(&entry, &path.back()) != 0) path.pop_back();
    if (!is_new) continue;
    reached = dwarf_dieoffset(&entry);
    if (dwarf_tag(&entry) == DW_TAG_subprogram) visit(entry);
    Dwarf_Die child;
    if (path.size() < kDeepestScope && dwarf_child(&entry, &child) == 0) path.push_back(child);
  }
}

// The unit that has the entries: with split DWARF, that of the .dwo file if it is there.
Dwarf_Die full_unit(Dwarf_Die& unit) {
  const auto text = [&](unsigned name) {
    Dwarf_Attribute attribute;
    const char* found = dwarf_formstring(dwarf_attr(&unit, name, &attribute));
    return std::string{found != nullptr ? found : ""};
  };
  const std::string name = text(DW_AT_dwo_name) + text(DW_AT_GNU_dwo_name);
  // libdw would open whatever is at that path.
  const std::string path = name.starts_with('/') ? name : text(DW_AT_comp_dir) + "/" + name;
  Dwarf_Die split{};
  if (name.empty() || !open_regular_file(path) ||
      dwarf_cu_info(unit.cu, nullptr, nullptr, nullptr, &split, nullptr, nullptr, nullptr) != 0 ||
      split.addr == nullptr)
    return unit;
  return split;
}

// The inlined calls around `address`, outermost first.
std::vector<Dwarf_Die> inlined_calls(Dwarf_Die scope, std::uint64_t address) {
  std::vector<Dwarf_Die> calls;
  for (std::size_t depth = 0; depth < kDeepestScope; ++depth) {
    Dwarf_Die child;
    int status = dwarf_child(&scope, &child);
    while (status == 0 && dwarf_haspc(&child, address) != 1) {
      status = dwarf_siblingof(&child, &child);
    }
    if (status != 0) break;
    if (dwarf_tag(&child) == DW_TAG_inlined_subroutine) calls.push_back(child);
    scope = child;
  }
  return calls;
}

}  // namespace

void SourceIndex::Ranges::add(Dwarf_Die& entry) {
  Dwarf_Addr base = 0;
  Dwarf_Addr start = 0;
  Dwarf_Addr end = 0;
  for (std::ptrdiff_t next = 0; (next = dwarf_ranges(&entry, next, &base, &start, &end)) > 0;) {
    // Linkers move the code that they discard to address zero.
    if (start != 0 && start < end) ranges_.push_back({start, end, entry});
  }
}

void SourceIndex::Ranges::sort() {
  std::stable_sort(ranges_.begin(), ranges_.end(),
                   [](const Range& a, const Range& b) { return a.start < b.start; });
}

std::optional<Dwarf_Die> SourceIndex::Ranges::find(std::uint64_t address) const {
  const auto after = std::partition_point(
      ranges_.begin(), ranges_.end(), [&](const Range& range) { return range.start <= address; });
  if (after == ranges_.begin() || address >= std::prev(after)->end) return std::nullopt;
  return std::prev(after)->entry;
}

std::optional<Dwarf_Die> SourceIndex::unit_at(std::uint64_t address) {
  Dwarf_Die unit;
  if (dwarf_addrdie(dwarf_, address, &unit) != nullptr) return unit;
  // Clang writes no .debug_aranges.
  if (!units_) {
    units_.emplace();
    for (Dwarf_CU* next = nullptr;
         dwarf_get_units(dwarf_, next, &next, nullptr, nullptr, &unit, nullptr) == 0;) {
      units_->add(unit);
    }
    units_->sort();
  }
  return units_->find(address);
}

std::optional<Dwarf_Die> SourceIndex::function_at(Dwarf_Die& unit, std::uint64_t address) {
  const auto [place, is_new] = functions_.try_emplace(dwarf_dieoffset(&unit));
  if (is_new) {
    Ranges& ranges = place->second;
    Dwarf_Die full = full_unit(unit);
    for_each_function(full, [&](Dwarf_Die& function) { ranges.add(function); });
    place->second.sort();
  }
  return place->second.find(address);
}

std::vector<SourceFrame> SourceIndex::at(std::uint64_t address) {
  auto unit = unit_at(address);
  Dwarf_Line* line = unit ? dwarf_getsrc_die(&*unit, address) : nullptr;
  if (!unit || line == nullptr) return {};
  std::vector<SourceFrame> frames(1);
  frames[0].file = text_or_empty(dwarf_linesrc(line, nullptr, nullptr));
  dwarf_lineno(line, &frames[0].line);

  const auto function = function_at(*unit, address);
  Dwarf_Files* files = nullptr;
  if (!function || dwarf_getsrcfiles(&*unit, &files, nullptr) != 0) return frames;
  std::vector<Dwarf_Die> calls = inlined_calls(*function, address);
  for (auto call = calls.rbegin(); call != calls.rend(); ++call) {
    frames.back().function = function_name(*call);
    const Dwarf_Word file = number_attribute(*call, DW_AT_call_file);
    frames.push_back({"", text_or_empty(dwarf_filesrc(files, file, nullptr, nullptr)),
                      static_cast<int>(number_attribute(*call, DW_AT_call_line))});
  }
  return frames;
}

std::string SourceIndex::variable(std::uint64_t address, const VariableQuery& query) {
  auto unit = unit_at(address);
  const auto function = unit ? function_at(*unit, address) : std::nullopt;
  return function ? name_variable(full_unit(*unit), *function, address, query.ip - address, query)
                  : "";
}

}  // namespace itrace::decode
