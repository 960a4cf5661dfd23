#include "lib/symbols/variable_names.h"

#include <dwarf.h>
#include <fmt/core.h>

#include "lib/base/text.h"

namespace itrace::decode {
namespace {

using Value = std::optional<std::uint64_t>;

constexpr int kDeepest = 16;
constexpr int kMostEntries = 1 << 16;

std::optional<Dwarf_Die> type_of(Dwarf_Die entry) {
  Dwarf_Attribute attribute;
  Dwarf_Die type;
  if (dwarf_formref_die(dwarf_attr_integrate(&entry, DW_AT_type, &attribute), &type) == nullptr ||
      dwarf_peel_type(&type, &type) != 0)
    return std::nullopt;
  return type;
}

std::uint64_t size_of(Dwarf_Die type) {
  Dwarf_Word size = 0;
  return dwarf_aggregate_size(&type, &size) == 0 ? size : 0;
}

std::string name_of(Dwarf_Die entry) {
  const char* name = dwarf_diename(&entry);
  return name != nullptr ? printable(name) : "";
}

class Namer {
 public:
  Namer(Dwarf_Die function, std::uint64_t pc, std::uint64_t bias, const VariableQuery& query)
      : function_(function), pc_(pc), bias_(bias), query_(query) {}

  // The innermost variable that holds the address, or points to what does.
  std::string search(Dwarf_Die scope, int depth = 0) {
    std::string found;
    each_child(scope, [&](Dwarf_Die& child) {
      const int tag = dwarf_tag(&child);
      const bool is_scope = tag == DW_TAG_lexical_block || tag == DW_TAG_inlined_subroutine
                                ? dwarf_haspc(&child, pc_) == 1
                                : tag == DW_TAG_namespace;
      std::string name = is_scope && depth < kDeepest ? search(child, depth + 1) : "";
      if (found.empty() && (tag == DW_TAG_variable || tag == DW_TAG_formal_parameter))
        name = through(child);
      if (!name.empty()) found = std::move(name);
    });
    return found;
  }

 private:
  template <typename Visit>
  void each_child(Dwarf_Die parent, const Visit& visit) {
    Dwarf_Die child;
    for (int status = dwarf_child(&parent, &child); status == 0 && --budget_ > 0;
         status = dwarf_siblingof(&child, &child))
      visit(child);
  }

  std::optional<Dwarf_Op> location(Dwarf_Die& entry, unsigned name) const {
    Dwarf_Attribute attribute;
    Dwarf_Op* ops = nullptr;
    std::size_t count = 0;
    if (dwarf_getlocation_addr(dwarf_attr(&entry, name, &attribute), pc_, &ops, &count, 1) != 1 ||
        count != 1)
      return std::nullopt;
    return *ops;
  }

  Value in_register(const Dwarf_Op& op) const {
    return op.atom >= DW_OP_reg0 && op.atom <= DW_OP_reg15 ? query_.registers(op.atom - DW_OP_reg0)
                                                           : std::nullopt;
  }

  Value in_memory(const Dwarf_Op& op) {
    if (op.atom == DW_OP_addr) return op.number + bias_;
    const auto frame =
        op.atom == DW_OP_fbreg ? location(function_, DW_AT_frame_base) : std::nullopt;
    if (!frame) return std::nullopt;
    const Value base = frame->atom == DW_OP_call_frame_cfa ? query_.frame : in_register(*frame);
    return base ? Value{*base + op.number} : std::nullopt;
  }

  std::string through(Dwarf_Die& variable) {
    auto type = type_of(variable);
    const auto op = location(variable, DW_AT_location);
    if (!type || !op) return "";
    const Value address = in_memory(*op);
    if (address && query_.address - *address < size_of(*type))
      return name_of(variable) + part_of(*type, query_.address - *address);
    const int tag = dwarf_tag(&*type);
    const auto target =
        tag == DW_TAG_pointer_type || tag == DW_TAG_reference_type ? type_of(*type) : std::nullopt;
    const Value value = !target ? std::nullopt : address ? query_.read(*address) : in_register(*op);
    if (!value || query_.address - *value >= size_of(*target)) return "";
    const std::string part = part_of(*target, query_.address - *value);
    if (tag == DW_TAG_reference_type) return name_of(variable) + part;
    return part.starts_with('.') ? name_of(variable) + "->" + part.substr(1)
           : part.empty()        ? "*" + name_of(variable)
                                 : "(*" + name_of(variable) + ")" + part;
  }

  // ".user" or "[2].next". Which member of a union is meant cannot be told.
  std::string part_of(Dwarf_Die type, std::uint64_t offset, int depth = 0) {
    const int tag = dwarf_tag(&type);
    std::string part;
    if (depth == kDeepest) return part;
    if (const auto element = tag == DW_TAG_array_type ? type_of(type) : std::nullopt;
        element && size_of(*element) != 0) {
      int dimensions = 0;
      each_child(type, [&](Dwarf_Die& /*range*/) { ++dimensions; });
      const std::uint64_t size = size_of(*element);
      if (dimensions == 1)
        part = fmt::format("[{}]{}", offset / size, part_of(*element, offset % size, depth + 1));
    } else if (tag == DW_TAG_structure_type || tag == DW_TAG_class_type) {
      each_child(type, [&](Dwarf_Die& member) {
        Dwarf_Attribute attribute;
        Dwarf_Word start = 0;
        const auto inner = type_of(member);
        if (!inner ||
            dwarf_formudata(dwarf_attr(&member, DW_AT_data_member_location, &attribute), &start) !=
                0 ||
            offset - start >= size_of(*inner))
          return;
        const std::string name = name_of(member);
        part = (name.empty() ? "" : "." + name) + part_of(*inner, offset - start, depth + 1);
      });
    }
    return part;
  }

  Dwarf_Die function_;
  std::uint64_t pc_;
  std::uint64_t bias_;
  const VariableQuery& query_;
  int budget_ = kMostEntries;
};

}  // namespace

std::string name_variable(Dwarf_Die unit, Dwarf_Die function, std::uint64_t pc, std::uint64_t bias,
                          const VariableQuery& query) {
  Namer namer{function, pc, bias, query};
  std::string name = namer.search(function);
  return name.empty() ? namer.search(unit) : name;
}

}  // namespace itrace::decode
