// Names PLT stubs by the GOT slot that each jumps through, which works for every linker's layout.
#pragma once

#include <unordered_map>

#include "lib/symbols/elf_module.h"
#include "lib/symbols/function_table.h"

namespace itrace::decode {

// A file has thousands, so each is decoded only when it is asked for. Once made, it is safe on any
// thread. `file` must outlive it.
class PltStubs {
 public:
  PltStubs(const ElfModule& file, const std::vector<RawSymbol>& named);

  const Function* find(std::uint64_t offset) const;

 private:
  struct Table {
    std::uint64_t offset;
    std::uint64_t address;
    Bytes code;
    std::size_t stub_size;
    LazyFunctions stubs;
  };

  void read_slots(Elf_Scn* section, const GElf_Shdr& header, bool lazy);
  void add_table(const GElf_Shdr& header);
  std::string_view target(Bytes stub, std::uint64_t address) const;

  const ElfModule& file_;
  std::unordered_map<std::uint64_t, std::string_view> resolvers_;
  std::unordered_map<std::uint64_t, std::string_view> by_slot_;
  std::vector<std::string_view> by_index_;
  std::vector<Table> tables_;
};

}  // namespace itrace::decode
