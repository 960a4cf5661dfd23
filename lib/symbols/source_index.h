// Source lines and inlined functions, from DWARF. For one thread at a time.
#pragma once

#include <elfutils/libdw.h>

#include <optional>
#include <unordered_map>
#include <vector>

#include "lib/symbols/symbol_file.h"

namespace itrace::decode {

class SourceIndex {
 public:
  // `dwarf` must outlive the index.
  explicit SourceIndex(Dwarf* dwarf) : dwarf_(dwarf) {}

  // As SymbolFile::source, for an address in the DWARF's own terms.
  std::vector<SourceFrame> at(std::uint64_t address);
  // Likewise, SymbolFile::variable.
  std::string variable(std::uint64_t address, const VariableQuery& query);

 private:
  // The entries that cover address ranges.
  class Ranges {
   public:
    void add(Dwarf_Die& entry);
    void sort();
    std::optional<Dwarf_Die> find(std::uint64_t address) const;

   private:
    struct Range {
      std::uint64_t start;
      std::uint64_t end;
      Dwarf_Die entry;
    };
    std::vector<Range> ranges_;
  };

  std::optional<Dwarf_Die> unit_at(std::uint64_t address);
  std::optional<Dwarf_Die> function_at(Dwarf_Die& unit, std::uint64_t address);

  Dwarf* dwarf_;
  std::optional<Ranges> units_;
  std::unordered_map<Dwarf_Off, Ranges> functions_;  // By unit.
};

}  // namespace itrace::decode
